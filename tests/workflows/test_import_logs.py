"""Logs as people save them: the same numbers, or a message that names the cause and the row."""

import logbook
import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.twin.log_replay.initial_state import velocities
from dworld_cli.workflows.import_logs import import_logs

HEADER, ROWS = logbook.swings(seconds=2)
CLEAN = logbook.csv_text(HEADER, ROWS)


def imported(folder, text, model=logbook.ARM_GUESS):
    (folder / "model.xml").write_text(model)
    (folder / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    import_logs(folder / "record", folder / "model.xml", [folder / "log.csv"])
    return Record(folder / "record").current("logs", Logs).trials


def assert_as_logged(trial, tolerance=0.0):
    found = [trial.time - trial.time[0], *(trial.columns[name] for name in HEADER[1:])]
    assert np.transpose(found) == pytest.approx(ROWS, abs=tolerance)


@given(
    st.sampled_from([",", ", ", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from([[], ["Run 3; time in s, arm v1.2"], ["sep=;", ""], ["# logged", "# twice"]]),
    st.sampled_from([str.lower, str.upper, str.title, '"{}"'.format]),
    st.permutations(range(len(HEADER))),
    st.booleans(),
    st.booleans(),
)
def test_any_way_of_saving_gives_the_same_numbers(
    tmp_path_factory, delimiter, newline, mark, title, case, order, commas, untidy
):
    def cell(number):
        text = str(number).replace(".", ",") if commas else str(number)
        return f'"{text}"' if commas and "," in delimiter else text

    lines = [delimiter.join(case(HEADER[i]) for i in order)]
    lines += [delimiter.join(cell(row[i]) for i in order) for row in ROWS]
    if untidy:
        lines = [f"{n or 'Notes'}{delimiter}{line}{delimiter}" for n, line in enumerate(lines)]
        lines[5:5] = ["", delimiter * 6, "  "]
    (trial,) = imported(tmp_path_factory.mktemp("csv"), mark + newline.join([*title, *lines, "", ""]))
    assert_as_logged(trial)


def test_units_in_the_header_and_a_clock_that_starts_anywhere(tmp_path):
    header = ["Time [ms]", *(f"{name} (deg)" for name in HEADER[1:])]
    rows = np.c_[1e3 * (ROWS[:, 0] + 1.7e9), np.degrees(ROWS[:, 1:])]
    assert_as_logged(*imported(tmp_path, logbook.csv_text(header, rows)), tolerance=1e-6)


def edited(row, column, value):
    """The clean file with one cell changed; `row` counts as a spreadsheet does."""
    rows = ROWS.tolist()
    rows[row - 2][column] = value
    return logbook.csv_text(HEADER, rows)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            logbook.csv_text(HEADER, ROWS * [1, 57.3, 57.3, 57.3, 57.3]),
            r"row \d+: column elbow.pos: .*degrees",
        ),
        (logbook.csv_text(HEADER, np.delete(ROWS, range(30, 60), 0)), "row 32: a gap of 0.62 s"),
        (logbook.csv_text(HEADER, ROWS * [1e3, 1, 1, 1, 1]), "milliseconds"),
        (CLEAN.replace("elbow", "knee"), "row 1: .*unknown joint 'knee'; valid: elbow, gripper"),
        (CLEAN.replace("elbow.target", "elbow.goal"), "elbow.target: the joint has an actuator"),
        (CLEAN.replace("gripper.pos", "ELBOW.pos"), "two columns elbow.pos"),
        (CLEAN.replace("time", "time [fortnights]"), "unknown unit"),
        (CLEAN.replace("elbow.pos", "elbow.pos [mm]"), "unknown unit .*'mm'; valid: deg"),
        (CLEAN.replace("time", "time [m]"), "unknown unit .*'m'; valid: .*ms"),
        (edited(7, 3, ""), "row 7: column elbow.pos: is empty"),
        (edited(9, 1, "nan"), "row 9: column elbow.target: 'nan' is not a finite number"),
        (edited(9, 1, '"1,234"'), "row 9: .*mixes decimal commas and points"),
        (edited(4, 0, "#N/A"), "row 4: column time: '#N/A' is not"),
        (edited(12, 0, 0.0), "row 12: time goes from 0.18 to 0"),
        (CLEAN[: CLEAN.rindex(",")], "row 101: has 4 cells"),
        (CLEAN.partition("\n")[2], "no header"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("", "no header"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_faulty_log_is_refused_with_its_cause(tmp_path, text, said):
    with pytest.raises(BadInput, match=f"log.csv.*{said}"):
        imported(tmp_path, text)
    assert not (tmp_path / "record").exists()


@pytest.mark.parametrize(
    ("columns", "factor", "said"),
    [(slice(12, 15), 57.3, "degrees"), (slice(5, 9), 2, "quaternion")],
)
def test_a_tracked_body_in_other_units_is_refused(tmp_path, columns, factor, said):
    header, rows = logbook.slides(count=2)
    rows[:, columns] *= factor
    with pytest.raises(BadInput, match=rf"trial 0.0: row \d+: .*{said}"):
        imported(tmp_path, logbook.csv_text(header, rows), logbook.PUCK_GUESS)


def test_velocities_that_are_left_out_are_estimated_whatever_the_quaternions_signs(tmp_path):
    header, rows = logbook.slides(count=1)
    rows[::3, 5:9] *= -1
    (trial,) = imported(tmp_path, logbook.csv_text(header[:9], rows[:, :9]), logbook.PUCK_GUESS)
    model = mujoco.MjModel.from_xml_string(logbook.PUCK_GUESS)
    assert velocities(model, trial) == pytest.approx(rows[0, 9:], abs=0.02)
