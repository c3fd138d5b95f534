"""The status page, in Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
import scipy.sparse
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import rowbank
from support import wait_until
from watched import SecureCluster, WatchedCluster

TABLE = "<img src=x onerror=alert(1)>&key=#%20"
MARKUP = ["<script>alert(1)</script>", '"><b id=made>x</b>', "&lt;i&gt; + %41&table=x"]
# With how the page shows them.
KEYS = {**{key: key for key in MARKUP}, b"caf\xe9": r"caf\xe9", "\u202eb\na": r"\u202eb\x0aa"}
ROWS = [[5, 0], [4, 3], [0, 3], [-2, 0], [0, -1]]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with WatchedCluster(tmp_path_factory.mktemp("page"), 2) as own:
        with rowbank.connect(own.address) as bank:
            optimizer = rowbank.Adagrad(lr=0)
            table = bank.create_table(TABLE, 2, keys="string", optimizer=optimizer)
            table.assign(list(KEYS), ROWS)
            table.push([MARKUP[1]], [[3, 7]])
            bank.create_table("ids", 1, init=rowbank.Zeros()).assign([2**63 - 1, 1], [[2], [1]])
            bank.create_sparse("sparse", scipy.sparse.csr_array([[0.0, 3, 4]]))
        yield own


class Page:
    def __init__(self, browser, server, scheme="http://"):
        self.browser = browser
        self.origin = f"{scheme}{server.http}/"
        self.errors()
        browser.get("about:blank")
        browser.get(self.origin)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def wait_for(self, selector, text):
        try:
            wait_until(lambda: any(text in shown for shown in self.texts(selector)))
        except AssertionError:
            pytest.fail(f"{selector} has {self.texts(selector)}, not {text!r}: {self.errors()}")

    def click(self, selector, text):
        self.wait_for(selector, text)
        self.browser.find_elements(By.CSS_SELECTOR, selector)[
            self.texts(selector).index(text)
        ].click()

    def search(self, key):
        box = self.browser.find_element(By.ID, "key")
        box.clear()
        box.send_keys(key, Keys.ENTER)

    def errors(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("there is no chromedriver; scripts/test installs Debian's")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    options.accept_insecure_certs = True  # It does not know the tests' authority.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in [
        "--headless",
        "--no-sandbox",  # Which does not start as root.
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--window-size=1280,1200",
        # Chromium's own errands stay on this machine too.
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]:
        options.add_argument(flag)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        chromium = webdriver.Chrome(options, webdriver.ChromeService(driver))
    with chromium:
        yield chromium


@pytest.fixture
def page(browser, cluster):
    return Page(browser, cluster.servers[1])


def test_names_and_keys_stay_text_and_nothing_comes_from_outside(page):
    page.browser.get_log("performance")
    page.browser.refresh()
    page.click("#tables a", TABLE)
    page.wait_for("#stats", "Norms: 1 to 5, mean 3.2")
    assert page.texts("#table-name") == [TABLE]
    assert "5 rows · 160 B · dim 2 · float32 · adagrad" in page.texts("#table-spec")[0]
    assert sorted(page.texts("#stats section:nth-child(3) a")) == sorted(KEYS.values())
    tips = [
        bar.get_attribute("title")
        for bar in page.browser.find_elements(By.CSS_SELECTOR, ".wide .bars > div")
    ]
    assert sum(int(tip.split()[-2]) for tip in tips) == 5

    for shown, row in zip(KEYS.values(), ROWS, strict=True):
        page.click("#stats a", shown)
        page.wait_for("#row b", shown)
        assert page.texts("#row details > p")[0] == f"{row[0]} {row[1]}"
    page.search(MARKUP[1])
    page.wait_for("#row", "norm 5 · 1 update · last written in step 1")
    assert page.texts("#row details > p") == ["4 3", "9 49"]
    page.wait_for("#nearest", "0.8000")
    assert page.texts("#nearest td")[:4] == [MARKUP[0], "0.8000", MARKUP[2], "0.6000"]
    page.search("<u>new</u>")
    page.wait_for("#row", "<u>new</u> · norm")
    assert "not stored" in page.texts("#row")[0]

    assert page.texts("main img, main script, main i, main u, #made") == []
    assert page.errors() == []
    events = [json.loads(e["message"])["message"] for e in page.browser.get_log("performance")]
    urls = [
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    ]
    assert len(urls) > 10
    assert [url for url in urls if not url.startswith(page.origin)] == []
    # Nor could a slip in the page's own script make markup of a key.
    slip = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
    assert page.browser.execute_script(slip) == "TypeError"


def test_rows_are_found_by_id_and_errors_are_shown(page):
    page.click("#tables a", "ids")
    page.click("#stats a", str(2**63 - 1))
    page.wait_for("#row", "values: 2")
    page.search("<i>")
    page.wait_for("#row-note.error", "has integer ids, and '<i>' is not one")
    page.click("#tables a", "sparse")
    page.wait_for("#table-spec", "sparse, 2 entries")
    page.search("0")
    page.wait_for("#row details > p", "1:3 2:4")
    page.browser.get(page.origin + "#table=%3Cu%3Egone")
    page.wait_for("#stats-note.error", "'<u>gone'")
    assert page.texts("#stats *, main i, main u") == []


def test_the_page_follows_the_cluster(page, cluster):
    page.wait_for("#health", "2 servers up")
    assert page.texts("#servers td:first-child") == [server.address for server in cluster.servers]
    with rowbank.connect(cluster.address) as bank:
        table = bank.create_table("live", 1)

        def train_until_drawn():
            table.push(np.arange(2000), table.lookup(np.arange(2000)) * 0 + 7)
            return page.texts("#tables tr:nth-child(4) td")[8:10] == ["7", "0.0"]

        wait_until(train_until_drawn)
        page.wait_for("#tables tr:nth-child(4) td:last-child", f"process {os.getpid()}")
    assert page.texts("#tables tr:nth-child(4) td")[:4] == ["live", "default", "1", "2,000"]
    script = "return document.querySelector('#charts .line').getBBox().height"
    assert page.browser.execute_script(script) > 10

    cluster.servers[0].kill()
    try:
        page.wait_for("#health", "1 of 2 servers down")
        page.wait_for("#servers tr.error", cluster.address)
    finally:
        cluster.servers[0].launch()
    page.wait_for("#health", "2 servers up")


def test_a_browser_logs_in_with_a_token_as_its_password(browser, tmp_path):
    with SecureCluster(tmp_path, 1) as own:
        ca, token = own.files / "ca.pem", own.token("train")
        with rowbank.connect(own.address, tls_ca=ca, token=token) as bank:
            bank.create_table("guarded", 1)
        page = Page(browser, own.servers[0], f"https://anyone:{own.token('read')}@")
        page.wait_for("a.name", "guarded")
        browser.get("about:blank")
