"""Signing in from a learning platform, by LTI 1.3."""

LOGIN_PATH = "/lti/login"
LAUNCH_PATH = "/lti/launch"
KEYS_PATH = "/lti/keys"
