"""What a client is told of a failure."""

from headway.agents.backends.base import EndpointUnusable
from headway.apps.serving.gate import status_and_message


def test_what_a_provider_says_of_the_key_is_not_passed_on():
    status, message = status_and_message(EndpointUnusable("Incorrect API key provided: sk-abc***xyz"))
    assert status == 502 and "sk-abc" not in message
