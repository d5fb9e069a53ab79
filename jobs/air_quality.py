"""Hourly air-quality readings, cleansed into one serving table: history from PostgreSQL, live data from Kafka."""

from twinspark import CassandraTable, JdbcTable, Pipeline, Topic, main, steps

MISSING = -200
GASES = ["co_gt", "c6h6_gt", "nox_gt", "no2_gt"]
SENSORS = ["pt08_s1_co", "pt08_s2_nmhc", "pt08_s3_nox", "pt08_s4_no2", "pt08_s5_o3"]
MEASURES = [*GASES, *SENSORS, "t", "rh", "ah"]
# The station's own text, and what `twinspark load` makes of a file.
FORMATS = [f"{date} {time}" for date in ("dd/MM/yyyy", "yyyy-MM-dd") for time in ("HH.mm.ss", "HH:mm:ss")]

pipeline = Pipeline(
    name="air_quality",
    history=JdbcTable("air_quality_raw"),
    live=Topic("air_quality"),
    steps=[
        steps.join_columns("date", "time", into="measured_at"),
        # The station's clock ignores summer time, so it is read as UTC.
        steps.parse_timestamp("measured_at", FORMATS),
        steps.derive("day", "to_date(measured_at)"),
        # This leaves out nmhc_gt, which is missing in nine readings of ten.
        steps.select("day", "measured_at", *MEASURES),
        steps.cast(dict.fromkeys(MEASURES, "decimal(18,6)"), rounding=True),
        steps.deduplicate("measured_at", time="measured_at"),
        steps.fill_mean(*MEASURES, time="measured_at", window="1 day", sentinel=MISSING),
        steps.drop_incomplete(),
    ],
    sinks=[CassandraTable("twinspark.air_quality", key=["day", "measured_at"])],
    lateness="2 days",
)

if __name__ == "__main__":
    main(pipeline)
