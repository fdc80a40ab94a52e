// A worker on the way from the encoder to the network. Only here does a page learn a frame's RTP timestamp.

onrtctransform = ({ transformer }) => {
  const report = new TransformStream({
    transform(frame, controller) {
      postMessage(frame.getMetadata().rtpTimestamp ?? frame.timestamp);
      controller.enqueue(frame);
    },
  });
  transformer.readable.pipeThrough(report).pipeTo(transformer.writable);
};
