"""Run the published pymicro-wakeword on its own libtensorflowlite_c and on ours, in turns."""

import argparse
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import pymicro_wakeword
from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model

ROUNDS = 5
# A second of silence lets the last word be heard to its end.
SILENCE = bytes(32000)


def features_of(path):
    with wave.open(str(path)) as clip:
        audio = clip.readframes(clip.getnframes())
    return list(MicroWakeWordFeatures().process_streaming(audio + SILENCE))


def listen(model, features, library):
    """Give whether the word was detected, and the CPU's seconds."""
    detector = MicroWakeWord.from_builtin(model, libtensorflowlite_c_path=library)
    start = time.process_time()
    detections = list(map(detector.process_streaming, features))
    return any(detections), time.process_time() - start


def compare(clips, library):
    seconds = {library: 0, None: 0}
    heard = {library: [], None: []}
    for model in Model:
        for features in clips:
            rounds = [{s: listen(model, features, s) for s in seconds} for _ in range(ROUNDS)]
            for side in seconds:
                detected, least_seconds = min(each[side] for each in rounds)
                heard[side].append(detected)
                seconds[side] += least_seconds
    print(f"{sum(heard[None])} detections in {len(heard[None])} pairs of a model and a clip")
    print(f"The same on ours: {heard[library] == heard[None]}")
    print(f"Our time over theirs: {seconds[library] / seconds[None]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of .wav files: 16 kHz, 16 bits, mono")
    clips = list(map(features_of, sorted(parser.parse_args().clips.rglob("*.wav"))))
    models = sorted(Path(pymicro_wakeword.__file__).parent.glob("models/*.tflite"))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libtensorflowlite_c.so")
        command = ["compile", *models, "--tflite-c-api", "-o", library]
        subprocess.run([sys.executable, "-m", "tvm_tflite_ext", *command], check=True)
        compare(clips, library)


if __name__ == "__main__":
    main()
