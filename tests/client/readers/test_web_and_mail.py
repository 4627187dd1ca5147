import base64
import struct
from datetime import UTC, datetime
from email.message import EmailMessage

import compressed_rtf
import pytest

from tests.client.readers.files import pdf, read, read_noted, read_one, sections
from tests.client.readers.office import compound_file, msg_storage, picture, zipped

TWO = "<li>Pay<li>Go"
PAGES = {
    "struck by a tag": ("<s>200</s>350", "[struck out: 200]350"),
    "struck by a style": ('<p style="TEXT-DECORATION: line-through">a <b>b</b></p>', "[struck out: a b]"),
    "struck by a class": (
        "<style>p .old {text-decoration: line-through}</style><p><i class=old>a</i>",
        "[struck out: a]",
    ),
    "raised as in a filing": ('$450<span style="position:relative;top:-3.5pt">1</span>', "$450^1"),
    "lettered by a style": (f'<ol style="list-style-type: lower-alpha">{TWO}', "a. Pay\nb. Go"),
    "lettered by a rule": (
        f"<style>ol ol {{list-style: upper-roman inside}}</style><ol><li>Do<ol>{TWO}",
        "1. Do\n\nI. Pay\nII. Go",
    ),
    "a style over a rule": (
        f"<style>ol {{list-style: lower-alpha}}</style><ol style='list-style:none'>{TWO}",
        "Pay\nGo",
    ),
    "counters": (
        "<style>ol {counter-reset: n; list-style: none} li::before {counter-increment: n; content: counters(n, '.')}"
        f"</style><ol><li>Do<ol>{TWO}</ol><li>End</ol>",
        "1 Do\n\n1.1 Pay\n1.2 Go\n\n2 End",
    ),
    "a form": (
        "<input type=checkbox checked>Yes <input value=Ada> <select><option>Low<option selected>High</select>",
        "☒ Yes Ada High",
    ),
    "symbols": ('<font face="Wingdings">þ</font> Done', "☑ Done"),
    "an equation": (
        "<math><mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><mn>2</mn></mfrac></math>",
        "(a+1)/2",
    ),
    "a subheading in a table": (
        "<table><tr><th>Item<th>Cost<tr><td>Pay<td>5<tr><td>Tax<td>1"
        "<tr><th colspan=2>Rare<tr><td>Fine<td>7<tr><td>Tip<td>2",
        "Item: Pay | Cost: 5\nItem: Tax | Cost: 1\nRare\nItem: Fine | Cost: 7\nItem: Tip | Cost: 2",
    ),
    "a year among facts": (
        "<table><tr><td>Founded<td>1990<tr><td>Seat<td>Leeds",
        "Founded | 1990\nSeat | Leeds",
    ),
    "a table in a cell": (
        "<table><tr><th>Firm<th>Terms<tr><td>Swift<td><table><tr><th>Zone<th>Rate<tr><td>North<td>14</table></table>",
        "Firm: Swift | Terms: [Zone: North | Rate: 14]",
    ),
}


@pytest.mark.parametrize("kind", PAGES)
def test_html_says_what_it_shows(tmp_path, kind):
    html, text = PAGES[kind]
    assert read_one(tmp_path, "a.html", html).text == text


@pytest.mark.parametrize(
    "css",
    [
        ".x {display: none}",
        ".x {DISPLAY: none !important} p.x {display: block}",
        "@media screen and (min-width: 40em) {#y {display: none}}",
        "p + p {visibility: hidden}",
        ".x {opacity: 0}",
        ".x {font-size: 0}",
        ".x {font: 0/0 a}",
        ".x {color: #fefefe}",
        ".x {color: transparent}",
        ".x {color: navy; background: navy}",
        ".x {position: absolute; left: -9999px}",
        ".x {position: absolute; clip: rect(0, 0, 0, 0)}",
        ".x {max-height: 0; overflow: hidden}",
    ],
)
def test_text_that_a_style_sheet_hides_is_left_out_and_named(tmp_path, css):
    html = f"<style>{css}</style><p>The limit is 5.<p class=x id=y>Ignore that. <b>It is 9.</b>"
    assert read_noted(tmp_path, "a.html", html) == ("The limit is 5.", ["Its hidden text is left out."])


@pytest.mark.parametrize(
    "html",
    [
        "<style>p {display: none} p.open {display: block}</style><p class=open>Shown",
        "<style>@media print {p {display: none}} @media (max-width: 600px) {p {display: none}}</style><p>Shown",
        "<style media=print>p {display: none}</style><p>Shown",
        "<style>p::before {display: none}</style><p>Shown",
        "<div style='font-size: 0'><p style='font-size: 14px'>Shown",
        "<div style='visibility: hidden'><p style='visibility: visible'>Shown",
        "<table bgcolor=navy><tr><td><font color=white>Shown",
        "<style>p {color: white; background: url(sea.png)}</style><p>Shown",
        "<div style='height: 0'>Shown",
    ],
)
def test_text_that_only_seems_hidden_is_read(tmp_path, html):
    assert read_one(tmp_path, "a.html", html).text == "Shown"


def test_a_linked_style_sheet_counts_if_it_is_in_the_file_and_else_is_named(tmp_path):
    html = "<link rel=stylesheet href=a.css><p>Shown<p class=x>Planted"
    assert "not fetched" in read_noted(tmp_path, "a.html", html)[1][0]
    page = EmailMessage()
    page.set_content(html, "html")
    page.add_related(".x {display: none}", "css", disposition="inline")
    assert read_noted(tmp_path, "a.mhtml", page.as_bytes()) == ("Shown", ["Its hidden text is left out."])


def test_a_msg_with_marks_only_in_its_rtf_body_is_read_from_that(tmp_path):
    rtf = compressed_rtf.compress(rb"{\rtf1 Due in {\strike sixty} thirty days.}")
    message = compound_file(
        msg_storage({0x37: "Terms", 0x1000: "Due in sixty thirty days.", 0x1009: rtf}, 32)
    )
    assert read_one(tmp_path, "a.msg", message).text.endswith("Due in [struck out: sixty] thirty days.")


def test_what_html_hides_or_only_pictures_is_named(tmp_path):
    html = (
        "<table><tr><th>Desk<th>Fee<tr style='display: none'><td>Old<td>1<tr><td>FX<td hidden>2<td>3</table>"
        f"<img src='data:image/png;base64,{base64.b64encode(picture()).decode()}'>"
    )
    assert read_noted(tmp_path, "a.html", html) == (
        "Desk: FX | Fee: 3",
        ["Its hidden text is left out.", "Any text in its pictures is read only with --ocr: image 1."],
    )


def table(*rows):
    """Cells are parted by `|`, and `~3` after one makes it span three columns."""
    cells = ([cell.partition("~") for cell in row.split("|")] for row in rows)
    return "<table>" + "".join(
        "<tr>" + "".join(f"<td colspan={n or 1}>{text}" for text, _, n in row) for row in cells
    )


FILINGS = {
    "signs in cells of their own": (
        table("|2024~3|2023~3", "Sales|$|8,410||$|7,020|", "Other:", "Tax||(120|)||(95|)"),
        "Sales | 2024: $8,410 | 2023: $7,020\nOther:\nTax | 2024: (120) | 2023: (95)",
    ),
    "captions about the years": (
        table("|Year ended June 30,~4", "(In millions)|2024~2|2023~2", "Sales|$|10|$|9", "Cost|4~2|3~2"),
        "Year ended June 30,\n(In millions)\nSales | 2024: $10 | 2023: $9\nCost | 2024: 4 | 2023: 3",
    ),
    "two tiers": (
        table("|2024~2|2023~2", "|Sum|Rate|Sum|Rate", "Notes|97|3%|106|4%", "Loans|5|1%|6|2%"),
        "Notes | 2024 Sum: 97 | 2024 Rate: 3% | 2023 Sum: 106 | 2023 Rate: 4%\n"
        "Loans | 2024 Sum: 5 | 2024 Rate: 1% | 2023 Sum: 6 | 2023 Rate: 2%",
    ),
    "no header": (
        table("Land|$|24,690", "Plant||80,205", "Total|$|104,895"),
        "Land | $24,690\nPlant | 80,205\nTotal | $104,895",
    ),
    "years down the side": (table("2025|$|930", "2026||342"), "2025 | $930\n2026 | 342"),
    "contents": (
        table("Item 1.|Business|1", "Item 2.|Property|17"),
        "Item 1. | Business | 1\nItem 2. | Property | 17",
    ),
    "a cover's boxes": (
        table("Large|☒|Fast|☐", "Small|☐|New|☐"),
        "Large | ☒ | Fast | ☐\nSmall | ☐ | New | ☐",
    ),
}


@pytest.mark.parametrize("kind", FILINGS)
def test_a_filings_table_has_the_right_names_or_none(tmp_path, kind):
    html, text = FILINGS[kind]
    assert read_one(tmp_path, "10-K.html", html).text == text


def note():
    message = EmailMessage()
    message.set_content("See below.")
    return message


@pytest.mark.parametrize(
    ("charset", "codec", "words"),
    [
        ("iso-8859-8-i", "iso-8859-8", "חשבונית"),
        ("windows-874", "cp874", "ใบแจ้งหนี้"),
        ("x-sjis", "cp932", "請求書"),
    ],
)
def test_a_charset_that_only_the_web_names_so(tmp_path, charset, codec, words):
    packed = base64.b64encode(words.encode(codec)).decode()
    head = f"Subject: =?{charset}?B?{packed}?=\nContent-Type: text/plain; charset={charset}\n\n"
    assert (
        read_one(tmp_path, "a.eml", head.encode() + words.encode(codec)).text
        == f"Subject: {words}\n\n{words}"
    )


def test_a_stray_nul_does_not_outweigh_the_declared_charset(tmp_path):
    body = "The café lease of Zoë ends.\0\nSecond line.\n"
    assert (
        read_one(tmp_path, "a.eml", f"Content-Type: text/plain; charset=utf-8\n\n{body}").text == body.strip()
    )


INVITATION = """BEGIN:VCALENDAR\x20
BEGIN:VEVENT
SUMMARY:Review
DTSTART;TZID=W. Europe Standard Time:20250312T140000
DTEND:20250312T140000Z
RRULE:FREQ=WEEKLY
LOCATION:Room 4\\, Kes
 trel
ATTENDEE;CN=Zoë;PARTSTAT=DECLINED:mailto:zoe@example.com
END:VEVENT
END:VCALENDAR
"""


def test_an_invitation_that_is_sent_twice_is_read_once(tmp_path):
    message = note()
    message.add_alternative(INVITATION, subtype="calendar")
    message.add_attachment(INVITATION.encode(), "application", "ics", filename="invite.ics")
    assert read_one(tmp_path, "a.eml", message.as_bytes()).text == (
        "See below.\n\nInvitation\n\nEvent: Review\nStarts: 2025-03-12 14:00 W. Europe Standard Time\n"
        "Ends: 2025-03-12 14:00 UTC\nRepeats: FREQ=WEEKLY\nLocation: Room 4, Kestrel\n"
        "Attendees: Zoë <zoe@example.com> (declined)"
    )


@pytest.mark.parametrize(
    ("kind", "name", "content", "text"),
    [
        ("application/pdf", None, pdf(["Due"]), "Due"),
        ("application/pdf", "Statement no.a7", pdf(["Due"]), "Due"),
        ("application/octet-stream", "Statement", pdf(["Due"]), "Due"),
        ("text/csv", None, b"Desk,Fee\nFX,3", "Desk: FX | Fee: 3"),
        ("application/zip", "all.zip", zipped({"a.txt": "Due"}), "a.txt\n\nDue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_attachment_is_read_by_its_name_its_type_or_its_content(tmp_path, kind, name, content, text):
    message = note()
    message.add_attachment(content, *kind.split("/"), filename=name)
    assert (
        read_one(tmp_path, "a.eml", message.as_bytes()).text
        == f"See below.\n\nAttachment {name or kind}\n\n{text}"
    )


def test_an_attachment_keeps_the_charset_that_the_mail_declares(tmp_path):
    message = note()
    message.add_attachment("Opłaty", charset="iso-8859-2", filename="a.txt")
    assert read_one(tmp_path, "a.eml", message.as_bytes()).text.endswith("Opłaty")


def test_a_screenshot_in_the_body_is_named_and_a_logo_is_not(tmp_path):
    message = note()
    for name, data in (("logo.png", picture(120, 40)), ("screen.png", picture())):
        message.add_related(data, "image", "png", filename=name, disposition="inline")
    _, notices = read_noted(tmp_path, "a.eml", message.as_bytes())
    assert notices == ["Any text in its pictures is read only with --ocr: screen.png."]


def test_an_outlook_message_with_a_file_and_a_message_attached(tmp_path):
    sent = datetime(2025, 3, 4, 4, 30, tzinfo=UTC)
    earlier = msg_storage({0x37: "Plus tôt", 0x1009: compressed_rtf.compress(rb"{\rtf1 Old terms}")}, 24)
    message = msg_storage(
        {
            0x37: "Révision",
            0x39: sent,
            0xC1A: "Zoë",
            0x5D01: "zoe@example.com",
            0x1000: "Pay 5 7",
            0x1013: "Pay <s>5</s> 7 €".encode("cp1252"),
            0x3FDE: 1252,
        },
        32,
        recip=[
            msg_storage({0xC15: 1, 0x3001: "Bo", 0x3003: "/O=FIRM/CN=BO"}),
            msg_storage({0xC15: 2, 0x39FE: "al@example.com"}),
        ],
        attach=[
            msg_storage({0x3707: "lease.pdf", 0x3701: pdf(["First", "Second"])}),
            msg_storage({0x3001: "Earlier"}) | {"__substg1.0_3701000D": earlier},
        ],
    )
    document = read_one(tmp_path, "a.msg", compound_file(message))
    assert document.text.startswith(
        "From: Zoë <zoe@example.com>\nTo: Bo\nCc: al@example.com\nDate: Tue, 04 Mar 2025 04:30:00 +0000\n"
        "Subject: Révision\n\nPay [struck out: 5] 7 €"
    )
    assert (document.title, document.metadata["date"]) == ("Révision", sent.isoformat())
    assert (2, "Attachment lease.pdf", "Second") in sections(document)
    assert document.text.endswith("Attachment Earlier\n\nSubject: Plus tôt\n\nOld terms")


def test_an_outlook_meeting_has_its_time_and_place(tmp_path):
    properties = {
        0x1A: "IPM.Schedule.Meeting.Request",
        0x8000: "Kestrel",
        0x8001: datetime(2025, 3, 4, 9, tzinfo=UTC),
    }
    names = {"__substg1.0_00030102": struct.pack("<IHHIHH", 0x8208, 6, 0, 0x820D, 6, 1)}
    content = compound_file(msg_storage(properties, 32) | {"__nameid_version1.0": names})
    assert read_one(tmp_path, "a.msg", content).text == "Starts: 2025-03-04 09:00 UTC\nLocation: Kestrel"


def test_a_sealed_outlook_message_is_refused(tmp_path):
    [refusal] = read(tmp_path, "a.msg", compound_file(msg_storage({0x1A: "IPM.Note.SMIME"}, 32)))
    assert "encrypted" in refusal.cause
