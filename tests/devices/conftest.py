from tests.support.phone import _phone_page, phone  # noqa: F401  (fixtures)
from tests.support.sshd import _server, server  # noqa: F401  (fixtures)
