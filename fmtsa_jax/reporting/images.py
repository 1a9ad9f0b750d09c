"""Figures inside a page."""

import base64
import io
from typing import Any

import matplotlib.pyplot as plt


def embedded(figure: Any) -> str:
    """The address of a figure, which holds the figure itself. This closes it."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    plt.close(figure)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
