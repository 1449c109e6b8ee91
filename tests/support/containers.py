"""Reading a container's arguments with the real command line."""

from pathlib import Path

from lorascope.engine.vllm.flags import parse_engine_flags
from tests.support.flags import resolve

ROOT = Path(__file__).parents[2]


def parse(words, environment):
    settings = resolve(*words, **environment)
    return settings, parse_engine_flags(settings.engine_flags, ".")


def parse_container(pod, things, root, rank=0):
    """With its volumes laid out under `root`, and a LeaderWorkerSet's variables filled in."""
    [container] = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    maps = {t["metadata"]["name"]: t["data"] for t in things if t["kind"] == "ConfigMap"}

    def localized(text):
        for path in sorted(mounts.values(), key=lambda path: path != "/tmp"):  # `root` is in /tmp.
            text = text.replace(f"={path}", f"={root}{path}").replace(
                f": {path}", f": {root}{path}"
            )
        text = text.replace("$(LWS_LEADER_ADDRESS)", "leader")
        return text.replace("$(LWS_WORKER_INDEX)", str(rank))

    for volume in pod["volumes"]:
        folder = Path(f"{root}{mounts[volume['name']]}")
        folder.mkdir(parents=True)
        files = maps[volume["configMap"]["name"]] if "configMap" in volume else {}
        secrets = {item["path"]: "key" for item in volume.get("secret", {}).get("items", [])}
        for name, text in (files | secrets).items():
            (folder / name).write_text(localized(text))
    return parse(map(localized, container["args"]), {})
