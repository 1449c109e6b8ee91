"""An adapter is replaced while the page is open."""

from playwright.sync_api import expect

from tests.support.adapter_files import lora_pair, write_lora
from tests.support.recipes import write_recipe
from tests.support.scripted import scripted_server
from tests.support.server import eventually


def version(server, name):
    return server.models()[name]["digest"][:8]


def test_an_answer_names_the_version_that_gave_it(server, blank_tab, root, style):
    tab, page, held = blank_tab, blank_tab.page, []
    tab.open(server.url)
    page.route("**/v1/models", lambda route: held.append(route))  # The list falls behind.
    head = lora_pair("base_model.model.lm_head", len(style.tokenizer), 256, rank=4)
    assert server.load("dials", write_lora(root / "head", head, r=4), load_inplace=True).is_success
    tab.ask()
    expect(tab.progress).to_have_text("3 answered")
    header = tab.column("dials").locator("header")
    expect(header).to_have_text(f"dialsDoneVersion {version(server, 'dials')}")

    for route in held:
        route.continue_()
    page.unroute("**/v1/models")
    expect(header).to_contain_text("LoRA, rank 4")
    expect(header.get_by_role("listitem")).to_have_text(["head"])
    expect(header).not_to_contain_text("Replaced")


def test_a_split_names_the_arm_that_answered(serve, blank_tab, root):
    server = serve("dials")
    server.load("half", write_recipe(root / "half", "blend: {dials: 0.5}")).raise_for_status()
    server.load("prod", write_recipe(root / "prod", "split: half")).raise_for_status()
    tab = blank_tab.open(server.url)
    tab.ask()
    expect(tab.progress).to_have_text("4 answered")
    expect(tab.column("half")).to_contain_text("Blend, rank 2")
    expect(tab.column("half")).to_contain_text("dials \N{MULTIPLICATION SIGN} 0.5")
    expect(tab.column("prod")).to_contain_text("half: 100%")
    expect(tab.column("prod")).to_contain_text("Answered by half.")


def test_a_new_checkpoint_and_a_refused_one_show(engine, style, compiler, blank_tab, tmp_path):
    run = tmp_path / "meters"
    write_lora(run / "checkpoint-1", seed=1)
    with scripted_server(engine, style, compiler, lora_dir=[tmp_path]) as server:
        eventually(lambda: "meters" in server.models())
        tab, first = blank_tab.open(server.url), version(server, "meters")
        row = tab.page.get_by_role("listitem").filter(has=tab.box("meters"))
        tab.ask()
        expect(tab.progress).to_have_text("2 answered")

        write_lora(run / "checkpoint-2", seed=2)
        eventually(lambda: version(server, "meters") != first)
        tab.come_back()
        second = version(server, "meters")
        expect(row).to_contain_text(f"{second}, checkpoint-2It has replaced version {first}.")
        expect(tab.column("meters")).to_contain_text(f"Version {first}, checkpoint-1")
        expect(tab.column("meters")).to_contain_text(f"Replaced by version {second}.")

        (run / "checkpoint-2" / "adapter_config.json").write_text("{}")
        eventually(lambda: "refusal" in server.models()["meters"])
        tab.come_back()
        expect(row).to_contain_text(server.models()["meters"]["refusal"])
        tab.ask()
        expect(tab.column("meters")).to_contain_text("in its folder, which is refused.")
