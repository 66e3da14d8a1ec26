"""Train a 3D CNN on videos: python main.py --video_path DIR --result_path OUT"""

import sys

from t7port.cli import run_command

if __name__ == "__main__":
    sys.exit(run_command("train", sys.argv[1:], "python main.py"))
