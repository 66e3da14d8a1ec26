"""Train a 3D CNN on videos. The same command again resumes the run."""

from argparse import ArgumentParser
from typing import Any

import t7port
from t7port.commands.arguments import add_aliases, add_flags
from t7port.config.options import as_flags
from t7port.config.recipes import RECIPES, USES


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --video_path DIR --result_path OUT [flags]"
    recipes = [_described(name) for name in USES]
    overriding = "Flags that you give win. A switch takes a value to turn it off: --freeze_bn false, --amp off."
    aliases = "The usual flags of 3D-ResNets-PyTorch work too, such as --model_depth and --pretrain_path."
    parser.epilog = "\n\n".join([*recipes, overriding, aliases])
    add_flags(parser)
    add_aliases(parser)


def _described(recipe: str) -> str:
    flags = [as_flags({name: value}) for name, value in RECIPES[recipe].items()]
    values = [" ".join(flags[i : i + 3]) for i in range(0, len(flags), 3)]
    return "\n  ".join([f"--recipe {recipe}", USES[recipe], *values])


def run(**flags: Any) -> None:
    from t7port.runtime.clusters import leaving_when_a_rank_fails

    with leaving_when_a_rank_fails():
        t7port.train(**flags)
