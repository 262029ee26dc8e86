"""From footage to an animated WebP, with the episodes side by side under their captions."""

from collections.abc import Sequence
from io import BytesIO

from PIL import Image, ImageDraw, ImageFont

from robustbench_rl.errors import printable
from robustbench_rl.store.videos import DESCRIPTION
from robustbench_rl.video.camera import Footage, Shot

MIN_WIDTH, GAP, CAPTION_HEIGHT, MARGIN = 300, 6, 44, 8
PAPER, INK, FAINT_INK = "#202226", "#ffffff", "#b8bcc4"
QUALITY = 60
LAST_MILLISECONDS = 1_500


def side_by_side(footage: Footage, titles: Sequence[str], description: str) -> bytes:
    """An episode that has ended keeps its last picture while the other plays on."""
    font, first = ImageFont.load_default(14), footage.episodes[0][0].picture
    width, count = max(first.width, MIN_WIDTH), max(map(len, footage.episodes))
    titles = [_fitted(printable(title), font, width - 2 * MARGIN) for title in titles]
    frames = []
    for index in range(count):
        frame = Image.new("RGB", ((width + GAP) * len(titles) - GAP, CAPTION_HEIGHT + first.height), PAPER)
        pen = ImageDraw.Draw(frame)
        for column, (title, shots) in enumerate(zip(titles, footage.episodes, strict=True)):
            left, shot = column * (width + GAP), shots[min(index, len(shots) - 1)]
            frame.paste(shot.picture, (left + (width - first.width) // 2, CAPTION_HEIGHT))
            pen.text((left + MARGIN, 4), title, INK, font)
            pen.text((left + MARGIN, 23), _progress(shot, shot is shots[-1]), FAINT_INK, font)
        frames.append(frame)
    content, tags = BytesIO(), Image.Exif()
    tags[DESCRIPTION] = description
    durations = [*[footage.milliseconds] * (count - 1), LAST_MILLISECONDS]
    frames[0].save(
        content, "WEBP", save_all=True, append_images=frames[1:], duration=durations, quality=QUALITY, exif=tags
    )
    return content.getvalue()


def _progress(shot: Shot, last: bool) -> str:
    places = 1 if abs(shot.total) >= 10 else 2
    return f"{'Ended at step' if last else 'Step'} {shot.step:,}, return {shot.total:,.{places}f}"


def _fitted(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int) -> str:
    shortened = (text if end == len(text) else f"{text[:end]}..." for end in range(min(len(text), 200), -1, -1))
    return next(each for each in shortened if font.getlength(each) <= width)
