"""The status page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import ROOT, Agent

HOSTILE = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
# So that neither the page nor the browser's own services can reach another host.
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.fail("chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens an agent's page. In the end it must have asked only that agent, and kept its policy."""
    faults = []
    with browser.new_page() as page:

        def open_page(agent):
            def check(request):
                if request.url != f"{agent.url}/" and not request.url.startswith(
                    f"{agent.url}/v1/"
                ):
                    faults.append(request.url)

            page.on("request", check)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
            page.goto(agent.url)
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def shop(start):
    return start(Agent("--seed", ROOT / "config/demo.yaml", settings="cache.timeout = '30s'"))


def row(page, section, text):
    return page.locator(f"#{section} tr", has_text=text)


def explain(page, service, request=""):
    page.get_by_label("Service", exact=True).fill(service)
    page.get_by_label("Request").fill(request)
    page.get_by_role("button", name="Explain").click()


def test_it_follows_the_agent_without_a_reload(shop, visit):
    page = visit(shop)
    expect(page.locator("#summary")).to_contain_text("standalone")
    expect(row(page, "upstream", "discovery")).to_be_visible()

    registration = shop.register("shop/web", 8000, weight=37)
    shop.pick("shop/web")
    expect(row(page, "registrations", "shop/web")).to_contain_text("s ago by heartbeat")
    cells = row(page, "services", "127.0.0.1:8000").locator("td")
    expect(cells).to_contain_text(["shop/web", "127.0.0.1:8000", "healthy", "37", "closed"])

    # A watcher keeps the service in use. An idle one would be a minute behind.
    with shop.events("/v1/services/shop/web/instances"):
        shop.post(f"/v1/registrations/{registration}/drain?settle=0")
        expect(row(page, "registrations", "shop/web")).to_contain_text("drained")
        expect(row(page, "services", "127.0.0.1:8000")).to_contain_text("isolated")

    for content in ("pool: 11", "pool: 12"):
        shop.put("/v1/config/shop/orders/app.yaml", content)
        version = shop.get("/v1/config/shop/orders/app.yaml")["version"]
        expect(row(page, "config", "app.yaml").locator("td").nth(1)).to_have_text(str(version))


def test_it_shows_an_open_breaker(shop, visit):
    page = visit(shop)
    shop.pick("shop/orders")
    failure = {"address": "127.0.0.1:9001", "success": False, "code": 500}
    shop.post("/v1/services/shop/orders/results", [failure] * 50)
    expect(row(page, "services", "127.0.0.1:9001")).to_contain_text("open")
    expect(row(page, "services", "127.0.0.1:9002")).to_contain_text("closed")


def test_it_shows_an_outage_of_the_registry_and_of_the_agent(start, shop, visit):
    sidecar = start(Agent("--preload", "shop/orders", upstream=shop.registry))
    page = visit(sidecar)
    expect(row(page, "services", "shop/orders")).to_contain_text("fresh")
    shop.kill()
    expect(row(page, "services", "shop/orders")).to_contain_text("stale")
    expect(row(page, "upstream", "discovery")).to_contain_text("down")
    sidecar.kill()
    expect(page.locator("#troubles")).to_contain_text("the agent does not answer")
    sidecar.start()
    expect(page.locator("#summary")).to_contain_text("connected")


def test_the_explain_form_draws_each_stage(shop, visit):
    page = visit(shop)
    explain(page, "shop/orders", "header.x-beta=1")
    steps = shop.get("/v1/services/shop/orders/pick?header.x-beta=1&explain=true")["explain"]
    expect(page.locator("#stages li > b")).to_have_text([step["stage"] for step in steps])
    rule = page.locator("#stages li", has_text="rule beta")
    for address in ("127.0.0.1:9001", "127.0.0.1:9002"):
        expect(rule).to_contain_text(address)
    expect(page.locator("#stages")).to_contain_text("Picked 127.0.0.1:9003")

    explain(page, "shop/orders", "meta.env=none")
    expect(page.locator("#stages")).to_contain_text("no_instance")
    expect(page.locator("#stages li", has_text="dropped")).to_contain_text("metadata")


def test_names_and_metadata_stay_text(shop, visit):
    shop.register("shop/web", 8000, metadata={HOSTILE: HOSTILE})
    shop.pick("shop/web")
    page = visit(shop)
    expect(page.locator("#services")).to_contain_text(f"{HOSTILE}={HOSTILE}")

    [rule] = shop.get("/v1/registry/export")["routing"]
    rule["routing_config"]["rules"][0]["name"] = HOSTILE
    shop.apply({"routing": rule})
    explain(page, "shop/orders", "header.x-beta=1")
    expect(page.locator("#stages")).to_contain_text(f"rule beta.{HOSTILE}")
    expect(page.locator("main img, main script")).to_have_count(0)

    # Such a name is refused, so only a refusal that quotes it can bring it to the page.
    explain(page, "shop/orders", "lb=<img/src/onerror>")
    expect(page.locator("#stages")).to_contain_text("<img/src/onerror>")
    expect(page.locator("main img")).to_have_count(0)


def test_it_asks_for_the_token(start, visit, tmp_path):
    (tmp_path / "token").write_text("sesame")
    agent = Agent("--token-file", tmp_path / "token")
    agent.headers = {"Authorization": "Bearer sesame"}
    page = visit(start(agent))
    page.get_by_label("This agent needs its token").fill("sesame")
    page.get_by_role("button", name="Use it").click()
    expect(page.locator("#summary")).to_contain_text("standalone")
    expect(page.locator("#login")).to_be_hidden()
