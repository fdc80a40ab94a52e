"""A camera, as a program: publisher.py CLIP URL sends the clip's packets at their own pace, in a loop."""

import sys
import time
from itertools import count

import av

clip, url = sys.argv[1:]
with av.open(clip) as source:
    video = source.streams.video[0]
    packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux(video) if p.size]
    length = len(packets) * round(1 / (video.average_rate * video.time_base))
    with av.open(
        url, "w", format="flv" if url.startswith("rtmp") else "rtsp", options={"rtsp_transport": "tcp"}
    ) as out:
        track, started = out.add_stream_from_template(video), time.monotonic()
        for lap in count():
            for data, pts, dts, is_keyframe in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = track, video.time_base, is_keyframe
                packet.pts, packet.dts = pts + lap * length, (pts if dts is None else dts) + lap * length
                time.sleep(max(0, started + packet.dts * video.time_base - time.monotonic()))
                out.mux(packet)
