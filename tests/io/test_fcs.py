import numpy as np
import pytest
from numpy.testing import assert_allclose

import sctrees as sct
from sctrees._base.errors import InputError

pytestmark = pytest.mark.needs("flowio")


def write_fcs(path, values, channels, stains, **keywords):
    import flowio

    with path.open("wb") as file:
        flowio.create_fcs(file, np.ravel(values).tolist(), channels, stains, keywords)
    return path


def test_compensation_recovers_the_dyes(tmp_path, write_file):
    dyes = np.random.default_rng(0).uniform(0, 1000, (20, 2))
    observed = np.c_[np.arange(20), dyes @ [[1, 0.3], [0.1, 1]]]
    path = write_fcs(
        tmp_path / "a.fcs", observed, ["FSC-A", "FL1", "FL2"], ["", "CD4", ""], spillover="2,FL2,FL1,1,.1,.3,1"
    )
    adata = sct.io.read(path)
    assert (list(adata.var_names), list(adata.obs)) == (["CD4", "FL2"], ["FSC-A"])
    assert_allclose(adata.X, dyes, atol=1e-3)
    assert_allclose(sct.io.read(path, compensate=False).X, observed[:, 1:], atol=1e-3)
    for content in (path.read_bytes()[:-40], path.read_bytes()[:100], b"FCS3.1", b"Time,CD4\n"):
        with pytest.raises(InputError, match=r"bad\.fcs: it is (truncated|not an FCS file)"):
            sct.io.read(write_file(content, "bad.fcs"))


@pytest.mark.parametrize("spillover", ["two,FL1,FL2,1,0,0,1", "2,FL1,FL2,1,x,0,1", "2,FL1,FL2,1,1,1,1"])
def test_invalid_spillover_matrix_raises(tmp_path, spillover):
    path = write_fcs(tmp_path / "a.fcs", np.ones((3, 2)), ["FL1", "FL2"], ["", ""], spillover=spillover)
    with pytest.raises(InputError, match=r"a\.fcs: .*valid spillover matrix"):
        sct.io.read(path)


def test_only_markers_of_a_mass_cytometer_are_in_x(tmp_path):
    stains = {"Time": "", "Event_length": "", "Nd142Di": "142Nd_CD19", "Ir191Di": "191Ir_DNA1", "Sm147Di": "DNAM-1"}
    stains |= {"Pt195Di": "195Pt_Cisplatin", "Gd160Di": "Tim-3", "Residual": "", "Center": ""}
    adata = sct.io.read(write_fcs(tmp_path / "a.fcs", np.ones((3, 9)), list(stains), list(stains.values())))
    assert list(adata.var_names) == ["142Nd_CD19", "DNAM-1", "Tim-3"]
    assert adata.obs.shape == (3, 6)


def test_spellings_of_instrument_channels_and_viability_stains(tmp_path):
    channels = [
        "TIME",
        "Time (s)",
        "Time_MSW",
        "HDR-T",
        "HDR-CE",
        "HDR-V",
        "Event #",
        "FSC_A",
        "FSCA",
        "FS INT LIN",
        "SS Log",
        "BSC-A",
        "VSSC1-H",
        "Violet SSC-A",
        "SSC (Imaging)-W",
        "488/10 SSC-A",
        "FJComp-FSC-A",
        "Forward Scatter",
        "LightLoss (Violet)-A",
        "405LALS",
        "7-AAD-A",
        "PI-A",
        "Ir191Di",
        "Pt195Di",
        "FSCArea",
        "SSLog",
        "FWD SC",
    ]
    stains = [
        "Live/Dead",
        "LIVE_DEAD Blue",
        "LiveDeadAqua",
        "ViViD",
        "LDNIR",
        "L-D",
        "LD",
        "Viability Dye",
        "ZombieNIR",
        "Ghost 780",
        "FVD eFluor780",
        "FVS510",
        "DAPI",
        "PI",
        "7AAD",
        "SYTOX Blue",
        "DRAQ7",
        "TO-PRO-3",
        "Side Scatter",
    ]
    markers = ["CD4", "Tim-3", "Timer", "PI3K", "LDHA", "DNA-PKcs", "SSEA-4", "SS18", "FSP1", "Vimentin", "CD62L"]
    detectors = [*(f"FL{i}" for i in range(len(stains) + len(markers) - 1)), "DAPI-A"]
    values = np.ones((2, len(channels) + len(detectors)))
    path = write_fcs(tmp_path / "a.fcs", values, channels + detectors, [""] * len(channels) + stains + markers)
    assert list(sct.io.read(path).var_names) == markers


def encode_dataset(events, *, bit_width=16, is_last=True, **keywords):
    """Return an FCS 3.0 data set of big-endian integers in two channels."""
    data = b"".join(int(value).to_bytes(bit_width // 8) for value in np.ravel(events))
    data_start = 512
    data_stop = data_start + len(data)
    defaults = {"BYTEORD": "4,3,2,1", "DATATYPE": "I", "MODE": "L", "PAR": 2, "TOT": len(events)}
    defaults["NEXTDATA"] = 0 if is_last else data_stop
    for i in (1, 2):
        defaults |= {f"P{i}N": f"FL{i}", f"P{i}B": bit_width, f"P{i}R": 1024, f"P{i}E": "0,0"}
    text = "|" + "".join(f"${key}|{value}|" for key, value in (defaults | keywords).items())
    offsets = "".join(f"{offset:>8}" for offset in (58, 57 + len(text), data_start, data_stop - 1, 0, 0))
    return f"FCS3.0    {offsets}{text}".encode().ljust(data_start) + data


def test_several_datasets(write_file):
    content = encode_dataset([[1, 2]], is_last=False) + encode_dataset([[3, 4]], bit_width=32)
    assert sct.io.read(write_file(content, "coulter.LMD")).X.tolist() == [[1, 2]]
    assert sct.io.read(write_file(content, "plate.fcs"), dataset=1).X.tolist() == [[3, 4]]
    for dataset in (None, 2):
        with pytest.raises(InputError, match=r"it has 2 data sets\. Select one with `dataset`"):
            sct.io.read(write_file(content, "plate.fcs"), dataset=dataset)


@pytest.mark.parametrize("options", [{"bit_width": 24}, {"DATATYPE": "A"}, {"MODE": "U"}, {"BYTEORD": "3,4,1,2"}])
def test_valid_file_that_flowio_cannot_decode_is_not_called_corrupt(write_file, options):
    with pytest.raises(InputError, match=r"a\.fcs: the FlowIO library cannot decode .* Export the events"):
        sct.io.read(write_file(encode_dataset([[1, 2]], **options), "a.fcs"))
