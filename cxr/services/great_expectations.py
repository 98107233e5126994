"""The Great Expectations suite that a manifest must pass before anything is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.data_context.types import base as gx_config

from cxr.audit.summary import Check
from cxr.labels.finding_rules import Finding
from cxr.settings import DataSettings


@dataclass(frozen=True)
class _Rule:
    title: str
    expectation: gxe.Expectation
    observed: Callable[[Mapping[str, Any]], str]
    remedy: str


def _failing(result: Mapping[str, Any]) -> str:
    files = result["element_count"] - result["missing_count"]
    return f"unreadable or missing: {result['unexpected_count']:,} of {files:,}"


def _absent_classes(result: Mapping[str, Any]) -> str:
    absent = result["partial_missing_list"]
    return f"there is no {' and no '.join(absent)} image" if absent else "they do"


def _rules(settings: DataSettings, finding: Finding) -> list[_Rule]:
    has_several = finding.column != "label"
    which = f" of the commonest finding ({finding.name})" * has_several
    lists = "task.findings" if has_several else "task.positive and task.negative"
    return [
        _Rule(
            f"At least {100 * (1 - settings.max_unreadable):g}% of the files are present and readable",
            gxe.ExpectColumnValuesToBeInSet(column="readable", value_set=["yes"], mostly=1 - settings.max_unreadable),
            _failing,
            "outputs/excluded.csv names them. Add sound copies with `cxr data add`, or raise data.max_unreadable.",
        ),
        _Rule(
            f"Both classes{which} have images",
            gxe.ExpectColumnDistinctValuesToContainSet(column="class", value_set=["negative", "positive"]),
            _absent_classes,
            f"Compare {lists} in params.yaml with the labels in outputs/excluded.csv.",
        ),
        *(
            _Rule(
                f"The {name} class{which} has at least {settings.min_patients} patients",
                gxe.ExpectColumnUniqueValueCountToBeBetween(column=f"{name}_group", min_value=settings.min_patients),
                lambda result: f"found {result['observed_value']:,}",
                "Add images with `cxr data add`, or see in outputs/audit.html why some are left out or grouped.",
            )
            for name in ("positive", "negative")
        ),
        _Rule(
            "The images are all synthetic or all real",
            gxe.ExpectColumnUniqueValueCountToBeBetween(column="origin", max_value=1),
            lambda result: "they are mixed" if result["observed_value"] > 1 else "they are",
            "Keep phantoms in a study of their own.",
        ),
    ]


def check_manifest(manifest: pd.DataFrame, settings: DataSettings, finding: Finding) -> list[Check]:
    """`manifest` has groups, and the statuses that the audit gave."""
    in_use = (manifest["status"] == "usable") & (manifest["external"] == "")
    # An empty cell is a row that an expectation does not apply to.
    is_radiograph = ~manifest["status"].isin(["skipped", "unmatched", "unsuitable", "replaced", "withdrawn"])
    is_lost = manifest["status"].isin(["unreadable", "missing"])
    frame = pd.DataFrame(
        {
            "readable": is_lost.map({True: "no", False: "yes"}).where(is_radiograph),
            "class": manifest[finding.column].map({0: "negative", 1: "positive"}).where(in_use),
            "positive_group": manifest["group"].where(in_use & (manifest[finding.column] == 1)),
            "negative_group": manifest["group"].where(in_use & (manifest[finding.column] == 0)),
            "origin": manifest["synthetic"].where(manifest["status"] == "usable"),
        },
        dtype=object,
    )
    configuration = gx_config.DataContextConfig(
        store_backend_defaults=gx_config.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=gx_config.ProgressBarsConfig(globally=False),
    )
    context = gx.get_context(mode="ephemeral", project_config=configuration)
    asset = context.data_sources.add_pandas("study").add_dataframe_asset("manifest")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})

    rules = {rule.title: rule for rule in _rules(settings, finding)}
    expectations = [rule.expectation.copy(update={"description": title}) for title, rule in rules.items()]
    results = batch.validate(gx.ExpectationSuite("manifest", expectations=expectations)).results
    by_title = {result.expectation_config.description: result for result in results if result.expectation_config}
    return [
        Check(
            title=title,
            expectation=rule.expectation.expectation_type,
            success=bool(by_title[title].success),
            observed=rule.observed(by_title[title].result),
            remedy=rule.remedy,
        )
        for title, rule in rules.items()
    ]
