"""What every row of TRANSPORTS must do: all that its capabilities declare, and a refusal with its remedy for the rest.

Each row is reached through the fixture that is named after its scheme.
"""

import json
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import edgeplant
from edgeplant import EdgeplantError
from edgeplant.devices.device import resolve_device
from edgeplant.devices.link import link_to
from edgeplant.devices.survey import Survey
from edgeplant.devices.transports import TRANSPORTS
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import DeviceError
from tests.support.bundle_edits import with_other_answers
from tests.support.dummy_transport import ROW as DUMMY_ROW
from tests.support.released import for_each
from tests.support.stand_ins import plug_in_phone

SECONDS = 0.05


@pytest.fixture
def local_device():
    return "local"


@pytest.fixture
def ssh_device(server):
    return server.address


@pytest.fixture
def adb_device(tmp_path, monkeypatch):
    return plug_in_phone(tmp_path, monkeypatch)


@pytest.fixture
def browser_device(phone):
    return "browser"


@pytest.fixture
def pigeon_device(monkeypatch):
    monkeypatch.setitem(TRANSPORTS, DUMMY_ROW.scheme, DUMMY_ROW)
    return "pigeon://loft"


@pytest.fixture(params=[*TRANSPORTS, DUMMY_ROW.scheme])
def link(request, tmp_path):
    scheme = request.param
    if f"{scheme}_device" not in globals():
        pytest.fail(
            f"The transport {scheme!r} has no test device. Add to {__file__} a fixture `{scheme}_device`, which sets "
            "up such a device or a stand-in for one, and returns what --device would be given to reach it.",
            pytrace=False,
        )
    device = resolve_device(request.getfixturevalue(f"{scheme}_device"))
    with closing(link_to(replace(device, deploy_to=str(tmp_path / "deployed")))) as opened:
        assert opened.transport.scheme == scheme
        yield opened


@pytest.fixture
def bundle(link, bundle_of):
    """A classifier on an engine that the transport can run."""
    if link.capabilities.engines:
        return bundle_of(link.capabilities.engines[0])
    return bundle_of()


def measure(link, bundle, **asked):
    (profile,) = link.measure([bundle], link.device.plan(**{"seconds": SECONDS, **asked}))
    return profile


def refused(link):
    return pytest.raises(EdgeplantError, match=f"{re.escape(link.transport.remedy)}$")


def test_its_address_reads_back_as_it_prints(link):
    assert resolve_device(str(link.address)).address == link.address
    assert resolve_device(f"raspberry-pi-5@{link.address}?threads=3").address == link.address


def test_its_usage_is_in_the_message_for_a_wrong_address(link):
    assert link.transport.usage
    with pytest.raises(EdgeplantError) as raised:
        resolve_device("nothing://here")
    assert all(form in str(raised.value) for form in link.transport.usage if "://" in form)


@pytest.mark.parametrize("scheme", TRANSPORTS)
def test_its_usage_is_in_the_help(scheme, cli):
    text = " ".join(cli("profile", "--help").stdout.split())
    assert all(form in text for form in TRANSPORTS[scheme].usage)


def test_its_survey_is_json_and_finds_an_engine_that_it_declares(link):
    survey = link.survey()
    stored = json.loads(json.dumps(survey.to_dict()))
    assert Survey.from_dict(stored).to_dict() == stored
    assert survey.machine.cpu and survey.machine.cores >= 1
    engines = survey.engines(link.device)
    assert engines
    assert set(engines) <= set(link.capabilities.engines or ENGINES)


def test_it_times_bundles_in_the_order_given_and_says_where(link, bundle, bundle_of):
    profile = measure(link, bundle)
    other = bundle_of(profile.engine, "fp32")
    profiles = link.measure([other, bundle], link.device.plan(seconds=SECONDS))
    assert [(each.bundle, each.precision) for each in profiles] == [(str(other), "fp32"), (str(bundle), "int8")]
    assert 0 < profile.latency_ms["p50"] <= profile.latency_ms["p90"] <= profile.latency_ms["p99"]
    assert profile.calls > 0 and profile.size_bytes > 0
    assert profile.device_info.address == str(link.address)
    assert profile.device_info.to_dict() == json.loads(json.dumps(profile.to_dict()))["device"]
    assert (profile.answer_difference is not None) == link.capabilities.checks_answers


def test_it_notices_wrong_answers_if_it_checks_them(link, bundle, tmp_path):
    wrong = with_other_answers(bundle, tmp_path / "wrong")
    if link.capabilities.checks_answers:
        with pytest.raises(EdgeplantError, match="disagree"):
            measure(link, wrong)
    else:
        assert measure(link, wrong).answer_difference is None


def test_it_answers_a_photo_as_the_host_does_or_refuses(link, bundle, leaves):
    if not link.capabilities.scores_photos:
        with refused(link):
            link.predictor(bundle)
        return
    photo = min(leaves.rglob("*.jpg"))
    there = link.predictor(bundle)(photo)
    here = edgeplant.load(bundle).predict(photo)
    assert there.labels == here.labels
    np.testing.assert_allclose(there.probabilities, here.probabilities, atol=0.01)


@for_each("vote", "vote")
def test_it_times_a_vote_or_refuses(link, vote):
    if link.capabilities.runs_votes:
        assert measure(link, vote).lesions is not None
    else:
        with refused(link):
            measure(link, vote)


def test_it_keeps_a_pace_or_refuses(link, bundle):
    if link.capabilities.paces_frames:
        profile = measure(link, bundle, seconds=0.25, fps=20)
        assert profile.timeline and profile.calls <= 5
    else:
        with refused(link):
            measure(link, bundle, fps=20)


def test_it_deploys_and_rolls_back_or_refuses(link, bundle, bundle_of):
    if not link.capabilities.takes_deployments:
        with refused(link):
            link.deploy(bundle)
        with refused(link):
            link.roll_back()
        return
    first = link.deploy(bundle)
    second = link.deploy(bundle_of(edgeplant.load(bundle).manifest.engine, "fp32"))
    assert (first["previous"], second["previous"]) == (None, first["release"])
    assert link.roll_back()["release"] == first["release"]


def test_it_refuses_an_engine_that_it_does_not_declare(link, bundle_of):
    declared = link.capabilities.engines or ENGINES
    others = [name for name in ENGINES if name not in declared]
    if others:
        with pytest.raises(DeviceError, match=f"takes only {', '.join(declared)}"):
            measure(link, bundle_of(others[0]))


def test_it_may_be_closed_twice_and_connects_again(link, bundle):
    measure(link, bundle)
    link.close()
    link.close()
    assert measure(link, bundle).calls > 0
