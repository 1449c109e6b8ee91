"""Reading a command line as `lorascope serve` does."""

import argparse

from lorascope.cli import options


def resolve(*words, **environment):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    options.add_flags(parser)
    arguments, others = parser.parse_known_args([options.dashed(str(word)) for word in words])
    return options.resolve(arguments, others, environment)
