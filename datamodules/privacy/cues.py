"""Reading what the words before a number say that it is. Ten digits alone could be a phone number or an order."""

import re
from typing import Literal, NamedTuple

from headway.datamodules.privacy.details import Kind

REACH = 120  # A cue counts only within this many characters of its number.
_CLOSE_WORDS = 3

Subject = Kind | Literal["harmless"]


class Cue(NamedTuple):
    """What a number was introduced as. It is `close` if little or nothing lies between the cue and the number."""

    subject: Subject | None
    close: bool


NO_CUE = Cue(None, close=False)


def _table(phrases: dict[Subject, str]) -> dict[str, Subject]:
    """Map each phrase to its subject. Phrases are separated by spaces, and the two words of a phrase by a hyphen."""
    return {phrase.replace("-", " "): subject for subject, listed in phrases.items() for phrase in listed.split()}


# These name a number, even from the sentence or the message before it.
_NAMES = _table(
    {
        "phone": "telephone tel cellphone whatsapp fax teléfono telefono téléphone telefone telefon telefonnummer "
        "rufnummer handynummer telefoonnummer móvil celular cellulare my-number best-number new-number "
        "contact-number callback-number what-number mon-numéro mi-número meine-nummer 电话 手机 電話",
        "card": "kartennummer cc 卡号",
        "account": "iban acct routing sort-code bsb aba clabe ssn social-security national-insurance passport cpf "
        "dni kontonummer kundennummer vertragsnummer rekeningnummer klantnummer de-cuenta de-compte "
        "de-cliente numéro-client 账号 账户 口座",
        "harmless": "order orders tracking invoice ticket reference ref confirmation booking reservation shipment "
        "parcel package awb waybill consignment serial imei isbn ean upc barcode sku rma receipt "
        "transaction claim bestellung bestellnummer sendungsnummer rechnung rechnungsnummer pedido "
        "factura seguimiento commande facture suivi colis ordine bestelnummer 订单 单号 注文",
    }
)
# These are everyday words too. They count only close to the number, or as in "account number".
_HINTS = _table(
    {
        "phone": "phone mobile cell call ring text sms dial reach contact landline fone portable handy",
        "card": "paid-with pay-with card cards visa mastercard amex tarjeta carte karte cartão carta",
        "account": "account accounts acc checking savings policy member membership customer subscriber loyalty "
        "insurance licence license tax patient flyer konto cuenta compte conta conto",
        "secret": "pin cvv cvc otp passcode security-code verification-code access-code login-code digit-code "
        "time-code fa-code authentication-code 验证码",
        "harmless": "case item product part model quote po code error version id price total amount balance cost "
        "costs paid charged ending ends zip date time timestamp",
    }
)
_NUMBER_WORDS = {"number", "numbers", "no", "num", "nr", "id", "details"}
_UNSPACED_CUES = "|".join(cue for cue in _NAMES | _HINTS if cue[0] > "\u2e80")  # Chinese and Japanese have no spaces.
# A token is a placeholder, a number, the end of a sentence or a word.
_TOKEN = re.compile(rf"\[[a-z]+\]|\d{{3,}}|[.!] |{_UNSPACED_CUES}|[a-zà-ÿ']+")
_OTHER_NUMBERS = ("[phone]", "[card]", "[account]", "[secret]")
_SENTENCE_ENDS = {". ", "! "}
_ABBREVIATIONS = {"no", "nr", "num", "acc", "acct", "ref", "tel"}
_LINKING_WORDS = _NUMBER_WORDS | set(
    "is was are be should it that the my of in with yes sure ok code n nummer numéro número numero ist lautet est es é "
    "le el la".split()
)


def cue_before(text: str, position: int) -> Cue:
    """Return the nearest cue before `position` that no other number has taken up."""
    tokens = [token.removesuffix("'s") for token in _TOKEN.findall(text[max(0, position - REACH) : position].lower())]
    between: list[str] = []
    while tokens:
        token = tokens.pop()
        if token.isdigit() or token in _OTHER_NUMBERS:
            break
        previous = tokens[-1] if tokens else ""
        pair = f"{previous} {token}"
        name = _NAMES.get(pair) or _NAMES.get(token)
        if name:
            return Cue(name, _is_close(name, between))
        hint = _HINTS.get(pair) or _HINTS.get(token)
        if token == "id" and previous in _HINTS:  # In "member ID", the first word decides.
            hint = None
        if hint and (_is_close(hint, between) or between[-1] in _NUMBER_WORDS):
            return Cue(hint, _is_close(hint, between))
        if token not in _SENTENCE_ENDS or previous not in _ABBREVIATIONS:
            between.append(token)
    return NO_CUE


def _is_close(subject: Subject, between: list[str]) -> bool:
    # A harmless cue leaves even a phone number in the open, and a secret's masks any three digits. So these two must
    # lead straight to the number.
    if subject in ("harmless", "secret"):
        return _LINKING_WORDS.issuperset(between)
    return len(between) <= _CLOSE_WORDS and _SENTENCE_ENDS.isdisjoint(between)
