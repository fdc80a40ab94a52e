"""Worker processes that hold the cameras and WebRTC peers, so that decoding scales over cores."""
