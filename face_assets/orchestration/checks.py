"""The dataset's invariants and its estimated errors, as asset checks."""

from collections.abc import Iterator

import dagster as dg

from face_assets.operations.checks import (
    ERROR_CHECK_DESCRIPTION,
    ERROR_CHECK_NAME,
    check_estimated_errors,
    run_dataset_checks,
)
from face_assets.orchestration.namespace import Namespace
from face_assets.orchestration.resource import acquire_step_scheduler
from face_assets.publishing.invariants import INVARIANTS
from face_assets.storage.project_store import ProjectStore

MAX_EXAMPLE_COUNT = 20


def build_dataset_checks(
    dataset_key: dg.AssetKey, namespace: Namespace
) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(invariant.name, asset=dataset_key, description=invariant.description)
        for invariant in INVARIANTS
    ]
    specs.append(
        dg.AssetCheckSpec(ERROR_CHECK_NAME, asset=dataset_key, description=ERROR_CHECK_DESCRIPTION)
    )

    @dg.multi_asset_check(
        name=namespace.qualify_name("dataset_checks"),
        specs=specs,
        can_subset=True,
        required_resource_keys={namespace.resource_key},
    )
    def check_dataset(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with acquire_step_scheduler(context, namespace) as scheduler:
            evaluations = evaluate_dataset_checks(scheduler.store, dataset_key)
        for evaluation in evaluations:
            if evaluation.asset_check_key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    check_name=evaluation.check_name,
                    passed=evaluation.passed,
                    metadata=evaluation.metadata,
                    severity=evaluation.severity,
                )

    return check_dataset


def evaluate_dataset_checks(
    store: ProjectStore, dataset_key: dg.AssetKey
) -> list[dg.AssetCheckEvaluation]:
    has_few_errors, estimates = check_estimated_errors(store)
    error_evaluation = dg.AssetCheckEvaluation(
        dataset_key,
        ERROR_CHECK_NAME,
        passed=has_few_errors,
        metadata=estimates,
        severity=dg.AssetCheckSeverity.WARN,
    )
    return [error_evaluation] + [
        dg.AssetCheckEvaluation(
            dataset_key,
            name,
            passed=offenders.is_empty(),
            metadata={
                "offenders": len(offenders),
                "examples": offenders.head(MAX_EXAMPLE_COUNT).to_list(),
            },
        )
        for name, offenders in run_dataset_checks(store).items()
    ]
