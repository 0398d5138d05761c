from tests.support.sshd import _server, server  # noqa: F401  (fixtures)
from tests.support.stand_ins import STAND_INS, write_script  # noqa: F401  # TRANSITION
