import subprocess
from pathlib import Path

from tvm_tflite_ext.emit.c_syntax import FILES


def test_threads_share_tasks_by_their_speeds(tmp_path):
    source, program = Path(__file__).with_name("uses_pool.c"), tmp_path / "uses_pool"
    subprocess.run(["cc", "-O2", f"-I{FILES}", source, "-pthread", "-o", program], check=True)
    finished = subprocess.run([program], capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stderr) == (0, "")
