"""An image for examples and for warming up."""

import base64
import io

from PIL import Image, ImageDraw


def data_url_of_word(word: str) -> str:
    image = Image.new("1", (128, 64), "white")
    ImageDraw.Draw(image).text((64, 32), word, "black", anchor="mm", font_size=32)
    file = io.BytesIO()
    image.save(file, "PNG", optimize=True)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
