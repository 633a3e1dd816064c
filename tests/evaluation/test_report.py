"""The report, in a real browser."""

import shutil

import pytest

import cfsql

pytestmark = pytest.mark.slow

HTML_TITLE = (
    '<script>document.title = "ran"</script><img src=x onerror="document.title = 1"> {{ 7*7 }}'
)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_report_is_self_contained_and_escapes_user_text(
    browser, make_table, clustered_rows, tmp_path
):
    ratings = make_table([(f"<b>{user}", *rest) for user, *rest in clustered_rows])
    titles = make_table([(item, HTML_TITLE) for item in range(45)], ("item_id", "title"))
    path = tmp_path / "report.html"
    evaluation = cfsql.compare(None, ratings, algorithm="item-knn", items=titles, report=path)
    # With the Content-Security-Policy bypassed, only the escaping prevents script execution.
    page, requests = browser.new_page(bypass_csp=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert page.title() == "Do the recommendations beat the best-sellers?"
    assert page.locator("script, b").count() == 0
    assert set(page.locator(".user li").all_text_contents()) == {HTML_TITLE}
    assert page.locator(".user").count() == 3
    assert page.locator("#verdict").inner_text() == evaluation.verdict
    assert (
        f"{evaluation.summary.to_dicts()[0]['ndcg']:.4f}"
        in page.locator("table").first.inner_text()
    )
    assert page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 4
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


@pytest.mark.parametrize(
    ("options", "plot_count"),
    [({"k": 0}, 2), ({"feedback": "binary", "folds": 2}, 4), ({"liked": 9}, 1)],
)
def test_report_omits_plots_without_data(make_table, clustered_rows, tmp_path, options, plot_count):
    path = tmp_path / "report.html"
    cfsql.compare(None, make_table(clustered_rows), algorithm="popular", report=path, **options)
    assert path.read_text().count("<img") == plot_count


def test_report_of_lists_without_a_model_marks_hits(make_table, tmp_path):
    lists, path = make_table([("u", "hat", 1)], ("user_id", "item_id", "rank")), tmp_path / "r.html"
    cfsql.evaluate(None, make_table([("u", "hat")]), lists=lists, report=path)
    assert '<li class="hit">hat</li>' in path.read_text()
