// A worker that reports each encoded frame's RTP timestamp. A page has no other way to learn it.

onrtctransform = ({ transformer }) => {
  const report = new TransformStream({
    transform(frame, controller) {
      postMessage(frame.getMetadata().rtpTimestamp ?? frame.timestamp);
      controller.enqueue(frame);
    },
  });
  transformer.readable.pipeThrough(report).pipeTo(transformer.writable);
};
