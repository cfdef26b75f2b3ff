"""What a platform's administrator enters, to add fedtutor as a tool."""

from pylti1p3.registration import Registration

from fedtutor_client.platforms.lti import KEYS_PATH, LAUNCH_PATH, LOGIN_PATH
from fedtutor_client.platforms.lti.launches import CUSTOM_PARAMETER

_ROSTER_SCOPE = "https://purl.imsglobal.org/spec/lti-nrps/scope/contextmembership.readonly"


def as_text(address: str, public_key: str) -> str:
    """Return the tool's settings as text, given the school server's URL and its PEM public key."""
    return (
        "The platform's administrator adds an LTI 1.3 tool with these:\n"
        f"  Tool (launch) URL    {address}{LAUNCH_PATH}\n"
        f"  Redirection URI      {address}{LAUNCH_PATH}\n"
        f"  Initiate login URL   {address}{LOGIN_PATH}\n"
        "  Services             Names and Role Provisioning\n"
        "  Privacy              Share names, and e-mail addresses if those are the students' ids\n"
        f"  Public key           Paste the one below. Only if that is impossible, give\n"
        f"                       the keyset URL {address}{KEYS_PATH}\n"
        f"{public_key.strip()}"
    )


def for_canvas(address: str, public_key: str) -> dict[str, object]:
    """Return the JSON for a Canvas developer key, given the server's URL and its PEM public key.

    The custom student id is `$Canvas.user.id`, because Canvas's exports use that id.
    """
    launch = address + LAUNCH_PATH
    link = {
        "placement": "course_navigation",
        "message_type": "LtiResourceLinkRequest",
        "target_link_uri": launch,
    }
    return {
        "title": "fedtutor",
        "description": "Whom to talk to, what to go over, and what to practise next.",
        "oidc_initiation_url": address + LOGIN_PATH,
        "target_link_uri": launch,
        "scopes": [_ROSTER_SCOPE],
        "public_jwk": Registration.get_jwk(public_key),
        "custom_fields": {CUSTOM_PARAMETER: "$Canvas.user.id"},
        "extensions": [
            {
                "platform": "canvas.instructure.com",
                "privacy_level": "name_only",
                "settings": {"text": "fedtutor", "placements": [link]},
            }
        ],
    }
