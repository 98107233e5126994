"""The study's stages, its own included, and which of them are stale. DVC's graph and status answer both."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cxr.errors import CxrError, NoSuchStage
from cxr.services.dvc.files import CODE, data_version
from cxr.services.dvc.repo import opened
from cxr.services.dvc.stores import cache_of
from cxr.study import RAW, Study

DATA = "data"  # stands in `changed` for the images and the key


def stages_until(study: Study, last: str | None) -> list[str]:
    """In the order of `dvc.yaml`, except that each comes after those that it reads from."""
    with opened(study) as repo:
        names = list(_upstream(repo, study))
    # The stages of a `foreach` are named GROUP@ITEM.
    ends = [end for end, name in enumerate(names, start=1) if last in (None, name, name.partition("@")[0])]
    if not ends:
        raise NoSuchStage(f"dvc.yaml has no stage {last!r}. Choose one of: {', '.join(names)}.")
    return names[: ends[-1]]


def changed(study: Study, also: Iterable[str] = ()) -> list[str]:
    """DATA and CODE if DVC finds them changed, then the stages that it finds so, or `also`, and all that follow."""
    from dvc.repo import lock_repo

    with opened(study) as repo, lock_repo(repo):  # under which DVC reads its files only once
        found, upstream = {*repo.status(), *also}, _upstream(repo, study)
        data = [DATA for stage in repo.index.stages if _makes_data(stage, study) and stage.addressing in found]
    return [*data[:1], *found & {CODE}, *(name for name, earlier in upstream.items() if found & {name, *earlier})]


def require_data(study: Study, changes: list[str]) -> None:
    if DATA in changes:
        # A checkout that fails deletes the whole folder, so it is not advised before the version is in the cache.
        is_cached = cache_of(study).path(data_version(study) or "").is_file()
        remedy = "Restore it with `dvc checkout`" if is_cached else "Get it with `dvc fetch && dvc checkout`"
        raise CxrError(
            f"data/ is not the version that DVC has on record. {remedy}, or in a new clone with `dvc pull`. "
            f"To keep it as it is, record it: dvc add {RAW}"
        )


def _upstream(repo: Any, study: Study) -> dict[str, set[str]]:
    """For each stage that a bare `dvc repro` runs, but for CODE and the data's: all that it rests on."""
    import networkx

    stages = [stage for stage in repo.index.stages if stage.cmd and stage.addressing != CODE]
    graph = repo.index.graph.subgraph(stage for stage in stages if not _makes_data(stage, study))
    earlier = {stage: networkx.descendants(graph, stage) for stage in graph}
    wanted = {one for stage in graph if Path(stage.path).parent == study.root for one in (stage, *earlier[stage])}
    order = networkx.lexicographical_topological_sort(graph.reverse(copy=False), stages.index)
    return {stage.addressing: {one.addressing for one in earlier[stage]} for stage in order if stage in wanted}


def _makes_data(stage: Any, study: Study) -> bool:
    return any(Path(output.fs_path) in (study.raw, study.key) for output in stage.outs)
