"""The command `demo`."""

from meercall.api.arguments import PathArgument, parse_path


def create_demo_card(directory: PathArgument) -> None:
    """Write the generated recordings and annotations that the tutorial uses.

    Args:
        directory: The directory to create.

    Raises:
        MeercallError: `directory` exists and is not empty.
    """
    from meercall_training.data.demo_card import write_demo_card

    write_demo_card(parse_path("directory", directory))
