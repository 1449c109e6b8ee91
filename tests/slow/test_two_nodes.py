"""One engine over two nodes, which here are two daemons on loopback."""

import shutil

from tests.support.images import blotches, user
from tests.support.reference import Reference
from tests.support.server import free_port, starting


def test_an_adapter_that_only_the_first_node_has_is_served_whole(
    tiny_model, peft_adapters, tmp_path
):
    flags = (
        *(tiny_model, "--dtype", "float32", "--tensor-parallel-size", 2, "--nnodes", 2),
        *("--master-addr", "127.0.0.1", "--master-port", free_port()),
    )
    shutil.copytree(peft_adapters / "dora", tmp_path / "first/dora")
    (tmp_path / "second").mkdir()
    loopback = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    with (
        starting(
            *flags, "--lora-dir", tmp_path / "second", "--node-rank", 1, "--headless", **loopback
        ) as second,
        starting(*flags, "--lora-dir", tmp_path / "first", **loopback) as first,
    ):
        first.await_readiness()
        assert second.http.get("/ready").is_success
        reference, messages = Reference(tiny_model), [user(blotches(1), "What?")]
        reference.check(reference.ask(first, "dora", messages), messages, peft_adapters / "dora")
