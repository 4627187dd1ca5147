"""Every page, in Chromium, as the people who use it."""

import pytest
from playwright.async_api import expect

from leafscar.cli import sample
from leafscar.record.certificate import verify_certificates
from tests.browser.firm import CONTRACT

pytestmark = pytest.mark.browser


async def test_an_auditor_goes_from_a_run_to_its_evidence(replica, visitor):
    async with visitor("maren+officers", "/?user=ines") as officer:
        page = officer.page
        await expect(page.locator("tbody tr")).to_have_count(4)  # The sign-in came back to the same view.
        await officer.follow("Runs")
        await officer.check("runs", "tomas")
        await officer.fill(words="nothing like it")
        await officer.press("Filter")
        await officer.check("runs-empty", "No run matches")
        await officer.follow("Clear the filters")
        await officer.follow(sample.QUESTION)
        await officer.sees("quote not found")
        await officer.check("run", "The record is intact.")
        await officer.follow("What the search saw")
        await officer.follow("Turn 2")
        await officer.check("context", "At this turn it had")
        await officer.follow("Why is a document missing?")
        await officer.fill(document="gifs")
        await officer.press("Explain")
        await officer.check("why-suggestions", "Did you mean")
        await officer.follow("Gifts")
        await officer.check("why", "This is about policies/gifts.md")

        await officer.follow("Record", exact=True)
        await page.locator(".result", has_text=CONTRACT).get_by_role("link").click()
        await expect(page.locator("mark")).to_contain_text("£2,400,000")
        await officer.check("document", "no longer current")
        await officer.follow("Who saw it")
        await officer.check("seen", "Among the results")
        await officer.follow("Second version")
        await officer.follow("What changed")
        await expect(page.locator(".text ins")).to_have_text("£900,000")
        await officer.check("changes")
        await officer.follow("Documents")
        await officer.check("documents", "old-menu.txt")
        await page.goto("/documents?corpus=leases")
        await officer.follow("Договор аренды")
        await officer.check("document-russian", "480 000 рублей")
        await officer.follow("What changed")
        await expect(page.locator(".text ins")).to_have_text("480 000")
        await officer.check("changes-russian")
        await page.goto("/documents?corpus=leases")
        await officer.follow("חוזה שכירות")
        await officer.check("document-hebrew", "12,000")

        await page.goto(f"/{replica.runs.careless}")
        await officer.check("run-suspect", "may have mattered")
        await officer.press("Undo this prune")
        await officer.check("compare", "Restored:")
        await officer.follow("Overview")
        await officer.check("overview", "1 answer is outdated")
        await officer.press("Verify the whole ledger")
        await officer.check("verify", "The ledger verifies")


async def test_an_officer_meets_requests(site, visitor, tmp_path):
    async with visitor("maren+officers", "/requests") as officer:
        await officer.fill(text="Sunniva Adeyrin")
        await officer.press("Find")
        await officer.check("find", "people/sunniva-adeyrin.md")
        await officer.follow("Preview an erasure")
        await officer.sees("within the retention period")
        await expect(officer.page.locator("[name=override]:visible")).to_have_count(0)
        preview = officer.page.url

    async with visitor("ola+admins", preview) as admin:
        await admin.fill(override="Counsel's advice")
        await admin.press("Preview")
        await admin.check("erase", "will be erased")
        await admin.page.get_by_label("Leave out").last.check()
        await admin.fill(reason="Sunniva Adeyrin asked")
        await admin.press("Update the preview")
        await admin.page.get_by_label("I understand").check()
        await admin.press("Erase for good")
        await expect(admin.page.locator("[name=reason]")).to_be_focused()
        await admin.check("erase-mistake", "must not hold what is being erased")
        await admin.fill(reason="Request 2026-114")
        await admin.press("Erase for good")
        await admin.check("erased", "The erasure is done")
        await admin.page.reload()
        await admin.sees("The erasure is done")
        saved = await admin.save("Download the certificate", tmp_path)
        assert (
            verify_certificates(saved.read_bytes().splitlines(), site.keys.verifier_keys)[0].by
            == "oidc:ola+admins"
        )

    async with visitor("maren+officers", "/requests") as officer:
        await officer.follow("Past erasures")
        await officer.check("erasures", "Download the certificate")

        await officer.follow("Holds")
        await officer.follow("Place a hold")
        await officer.page.get_by_label("Collection").first.select_option("bank")
        await officer.fill(label="2024-017", document=CONTRACT, reason="Case 26-cv-114")
        await officer.press("Place the hold")
        await officer.check("hold-mistake", "A label is KEY=VALUE")
        await officer.fill(label="matter=2024-017")
        await officer.press("Place the hold")
        await officer.check("hold", "It selects 4 searches")
        await expect(officer.page.get_by_role("button", name="Release")).to_have_count(0)
        await officer.follow("Holds")
        await officer.check("holds", "in force")
        await officer.follow("Outdated answers")
        await officer.check("stale", "Ondrey")
        await officer.follow("Disposal")
        await officer.check("dispose", "Erase 1 item")
        await officer.fill(reason="Schedule 2026")
        await officer.page.get_by_label("I understand").check()
        await officer.press("Erase for good")
        await officer.sees("The disposal is done")
        await officer.page.goto("/requests/dispose?corpus=handbook")
        await officer.check("retention", "None is set")
        await officer.fill(days="7", reason="Records policy")
        await officer.press("Set the period")
        await officer.sees("about 7 years")

        await officer.follow("Runs")
        await officer.follow("matter=2024-017")
        await officer.follow("Export the selection")
        await officer.check("package", "What it discloses")
        saved = await officer.save("Download the package", tmp_path)
        await officer.follow("Check a file")
        await officer.page.locator("[name=file]").set_input_files(saved)
        await officer.press("Check the file")
        await officer.check("check", "It is a package of 4 searches")


async def test_a_reviewer_judges_from_the_keyboard_and_sees_nothing_else(replica, visitor):
    async with visitor("idris+reviewers") as reviewer:
        page = reviewer.page
        await expect(page.get_by_role("navigation", name="Sections").get_by_role("link")).to_have_text(
            ["Overview", "Review"]
        )
        waiting = (await replica.ListSuspects(corpus="bank")).waiting
        await reviewer.check("suspects", f"{waiting} suspect prunes")
        for key, left in (("s", waiting), ("y", waiting - 1), ("n", waiting - 2)):
            async with page.expect_navigation():
                await page.keyboard.press(key)
            await reviewer.sees(f"{left} suspect prune" if left > 1 else "")
        assert (await replica.ListSuspects(corpus="bank")).waiting == waiting - 2
        await page.go_back()
        await reviewer.check("judged", "Judged: the prune was right")
        await page.keyboard.press("y")
        await reviewer.press("Undo this verdict")
        await reviewer.sees(f"{waiting - 1} suspect prunes")

        await reviewer.follow("Sample of prunes")
        await reviewer.press("Draw a prune")
        for key in "nnsy":
            async with page.expect_navigation():
                await page.keyboard.press(key)
        await reviewer.check("sample", "67% of prunes were right")
        await reviewer.follow("Overview")
        await reviewer.check("overview-reviewer", "from 3 judgments")
        await page.goto(f"/{replica.runs.answered}")
        await reviewer.check("refused", "You do not have access")


async def test_a_searcher_asks_and_reads_their_own_record(visitor):
    async with visitor("tomas+staff") as searcher:
        page = searcher.page
        await searcher.check("search", "Your question")
        await page.keyboard.type(sample.QUESTION)
        await page.keyboard.press("Enter")
        await searcher.check("watch", "Open its record")
        await searcher.follow("Open its record")
        await searcher.check("run-own", "Turn by turn")


async def test_someone_with_no_role_is_told_so_on_every_page_and_can_sign_out(replica, visitor):
    async with visitor("guest") as guest:
        await guest.check("no-role", "You have no access yet")
        for path in (
            "search",
            "documents",
            "review",
            "requests",
            "requests/holds",
            "requests/erasures",
            "overview",
            replica.runs.answered,
        ):
            assert (await guest.page.goto(f"/{path}")).status == 403
        await guest.press("Sign out")
        await guest.page.goto("/sign-in/done?code=forged&state=forged")
        await guest.check("sign-in-failed", "did not go through")
