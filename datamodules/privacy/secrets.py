"""Finding secrets: keys and tokens by their form, and passwords by the words that state them."""

import re
from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name

from headway.datamodules.privacy.details import ANY_PLACEHOLDER, Detail

# Only the patterns of these detect-secrets plugins are used. Their `verify`, which would send a key out, never is.
_DETECTORS = (
    "aws:AWSKeyDetector",
    "azure_storage_key:AzureStorageKeyDetector",
    "discord:DiscordBotTokenDetector",
    "github_token:GitHubTokenDetector",
    "gitlab_token:GitLabTokenDetector",
    "jwt:JwtTokenDetector",
    "mailchimp:MailchimpDetector",
    "openai:OpenAIDetector",
    "pypi_token:PypiTokenDetector",
    "sendgrid:SendGridDetector",
    "slack:SlackDetector",
    "square_oauth:SquareOAuthDetector",
    "stripe:StripeDetector",
    "twilio:TwilioKeyDetector",
)
_OTHER_PREFIXES = re.compile(r"(?:sk-|[sr]k_(?:test|live)_|whsec_|github_pat_|hf_|npm_|shpat_|AIza)(?=.*[A-Z\d])\S{16}")
_TOKEN = re.compile(r"(?<![A-Za-z\d_+-])[A-Za-z\d][A-Za-z\d_+.-]{18,}[A-Za-z\d_-]=*")
_TOKEN_HEAD = 400  # Some patterns take quadratic time, so they see only this much of a token.
_RANDOM_LENGTH = 32  # Shorter random strings are mostly the ids of payments and the like.
_CASE_CHANGE = re.compile(r"[a-z][A-Z\d]|\d[A-Za-z]")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:\s*+[A-Za-z\d+/=]{16,}+)*+"
    r"(?:[^-]{0,80}-----END [A-Z ]+-----)?"
)
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]{0,100}:([^\s/@\[]{1,200})@")

_PASSWORD = r"pass(?:word|wd|phrase|code)|pwd?|passwort|kennwort|contraseña|mot de passe|senha|wachtwoord|密码"
_KEY = r"(?:api|access|secret|private|license|licence)[ _-]?key|secret|token|bearer"
# A statement is a cue, perhaps with a phrase such as "for the shop", then a link such as "is", and then the value.
_STATEMENT = re.compile(
    rf"""(?<![a-z])(?:(?P<password>{_PASSWORD})|{_KEY})(?![a-z\]])["']?
    (?:[ ](?:for|on|of|to|i)(?:[ ][\w'-]{{1,20}}){{1,3}}?(?=[ ](?:is|was)\b|:))?
    (?P<link>[ ]?[:=：是]|[ ](?:is|was|ist|es|est|é)\b(?:[ ](?:now|still|just))?:?|[ ](?:to|as)\b|\?|(?=\s))\s{{0,3}}
    (?=["“'`](?P<quoted>[^"”'`\n]{{1,100}})["”'`]|(?P<word>[!-~À-ÿ]{{4,}}))""",
    re.IGNORECASE | re.VERBOSE,
)
_STATEMENT_SIGN = re.compile("pass|pw|wort|seña|senha|woord|密码|key|secret|token|bearer")
_STATEMENT_REACH = 40
_END_OF_VALUE = re.compile(r"&\w+=|[.,;:?)\"']{0,4}$")
_UNLIKE_A_WORD = re.compile(r"\d|[a-z][A-Z]|[@#$%^&*_+=~]|!\w")
_END_OF_CLAUSE = re.compile(r"[.,;!]|\s*$|\n| (?:and|but|if)\b")
# These end "My password is ..." without giving it away.
_DESCRIPTION = re.compile(
    r"\w+(?:ed|ing|ly|ble|ive|less|n't)|\w+(?:-\w+)+|wrong|(?:in)?correct|(?:in)?valid|right|fine|okay|good|weak|strong"
    r"|(?:in)?secure|safe|long|short|blank|empty|lost|gone|same|different|reset|broken|stolen|forgotten|hidden|unknown"
    r"|private|temporary|ready|sent|here|there|below|above|what|this|that|none|null|true|false|easy|hard|simple|unique"
    r"|falsch|richtig|ungültig|abgelaufen|(?:in)?correct[ae]|invalide|errada",
    re.IGNORECASE,
)


def find_keys(text: str, start: int) -> Iterator[Detail]:
    """Yield the secrets from `start` on that their form gives away."""
    if "-----" in text:
        for key in _PRIVATE_KEY.finditer(text, start):
            yield Detail(*key.span(), "secret")
    if "://" in text:
        for address in _PASSWORD_IN_URL.finditer(text, start):
            yield Detail(*address.span(1), "secret")
    for token in _TOKEN.finditer(text, start):
        head = token[0][:_TOKEN_HEAD]
        in_a_path = text[token.start() - 1 : token.start()] == "/"
        if (
            any(pattern.search(head) for pattern in _key_patterns())
            or _OTHER_PREFIXES.match(head)
            or (not in_a_path and _looks_random(head))
        ):
            yield Detail(*token.span(), "secret")


@cache
def _key_patterns() -> list[re.Pattern[str]]:
    detectors = [resolve_name(f"detect_secrets.plugins.{name}") for name in _DETECTORS]
    return [pattern for detector in detectors for pattern in detector.denylist]


def _looks_random(token: str) -> bool:
    """Tell a random string from words and from hexadecimal ids, by how often it changes between cases and digits."""
    has_both_cases = token != token.lower() and token != token.upper()
    return len(token) >= _RANDOM_LENGTH and has_both_cases and len(_CASE_CHANGE.findall(token)) >= len(token) / 6


def find_stated_secrets(text: str, start: int) -> Iterator[Detail]:
    """Yield what is stated to be a password, key or token from `start` on. The statement may begin before that."""
    earliest = max(0, start - _STATEMENT_REACH)
    if not _STATEMENT_SIGN.search(text[earliest:].lower()):
        return
    position = earliest
    while statement := _STATEMENT.search(text, position):
        first, end = _value_of(statement)
        position = statement.end()
        if first >= start and _is_secret(text, first, end, statement):
            yield Detail(first, end, "secret")
        # A plain word may be the next cue, as in "secret token". Anything else is passed over, and so read only once.
        if statement["word"] and not statement["word"].isalpha():
            position = max(position, end)


def _value_of(statement: re.Match[str]) -> tuple[int, int]:
    """Return where the stated value lies, without its quotes, the sentence's punctuation or the rest of a URL."""
    if statement["quoted"]:
        return statement.span("quoted")
    ending = _END_OF_VALUE.search(statement["word"])
    assert ending is not None
    return statement.start("word"), statement.start("word") + ending.start()


def _is_secret(text: str, first: int, end: int, statement: re.Match[str]) -> bool:
    """Tell a stated secret from the next word of a sentence. Only a password may be an ordinary word."""
    value = text[first:end]
    if len(value) < 4 or ANY_PLACEHOLDER.search(value) or value.startswith(("http", "www.")):
        return False
    if not statement["password"]:
        return len(value) >= 8 and " " not in value and _UNLIKE_A_WORD.search(value) is not None
    states_it = statement["link"].strip() not in ("", "?", "to", "as")
    if statement["quoted"]:
        return statement["link"] != ""
    if _UNLIKE_A_WORD.search(value):
        return True
    word = value.rstrip("!")
    return states_it and not _DESCRIPTION.fullmatch(word) and _END_OF_CLAUSE.match(text, first + len(word)) is not None
