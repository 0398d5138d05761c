from tests.support.sshd import _server, server  # noqa: F401  (fixtures)
