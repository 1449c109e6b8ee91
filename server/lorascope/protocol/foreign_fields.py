"""Other servers' fields that choose weights or media. If one were only listed as unknown, a reply
would come from the wrong model, or from one that never saw the image."""

from lorascope.protocol.parsing import Refused

NAME_THE_ADAPTER = "give the adapter's name, from /v1/models, as model or in lora"
IMAGE_IN_TEXT = "This kind of part cannot hold an image: send the image as a part of its own."
FILE_IN_TEXT = "This kind of part cannot hold a file: send the file as a part of its own."
VIDEO_IN_TEXT = "This kind of part cannot hold a video: send the video as a part of its own."
SEND_A_PART = Refused("send each image as a part of a message's content, in a chat or a response")
SEND_A_FILE_PART = Refused("send each file as a file part in a chat, or input_file in a response")

WEIGHTS = {
    **dict.fromkeys(
        (
            *("loras", "lora_adapter", "lora_id", "lora_name", "lora_path", "lora_request"),
            *("adapter", "adapters", "adapter_id", "adapter_name", "adapter_path"),
            "merged_adapters",
        ),
        Refused(NAME_THE_ADAPTER, unless=("", [], {})),  # An id of 0 names one too.
    ),
    "lora_scale": Refused('send "lora": [{"name": ..., "scale": ...}]', unless=()),
}
MEDIA = {
    **dict.fromkeys(
        ("image", "images", "image_data", "image_embeds", "image_urls", "multi_modal_data"),
        SEND_A_PART,
    ),
    **dict.fromkeys(
        ("audio", "audios", "audio_data", "audio_embeds", "audio_url", "input_audio"),
        Refused("send text, image, file and video parts only"),
    ),
    **dict.fromkeys(
        ("video", "videos", "video_data", "video_embeds", "video_url"),
        Refused("send each video as a video_url part in a chat"),
    ),
    **dict.fromkeys(("attachments", "file", "files"), SEND_A_FILE_PART),
}
MEDIA_OUTSIDE_PARTS = MEDIA | {
    "image_url": SEND_A_PART,
    **dict.fromkeys(("file_data", "file_url"), SEND_A_FILE_PART),
}
