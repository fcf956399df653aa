"""An event as the first revision wrote it, with an inline contact sheet."""

import dagster as dg

LEGACY_PIXELS = "UGl4ZWxzIG9mIGEgZmFjZQ"


def record_legacy_run(instance):
    contact_sheet = f"![contact_sheet](data:image/jpeg;base64,{LEGACY_PIXELS * 2000})"

    @dg.asset(name="aligned_faces")
    def report_contact_sheet(context: dg.AssetExecutionContext) -> None:
        context.add_asset_metadata({"contact_sheet": dg.MetadataValue.md(contact_sheet)})

    return dg.materialize([report_contact_sheet], instance=instance).run_id
