// Deserialization of the payloads that `serialization.py` writes.

const ARRAY_TYPES = { uint8: Uint8Array, int32: Int32Array, float32: Float32Array };

export async function deserializePayload(serialized) {
  const stream = new Blob([serialized]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let offset = bytes.indexOf(10) + 1;
  const { values, arrays } = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  for (const [name, type, length] of arrays) {
    const array = new ARRAY_TYPES[type](length);
    const target = new Uint8Array(array.buffer);
    const itemSize = array.BYTES_PER_ELEMENT;
    for (let plane = 0; plane < itemSize; plane++) {
      for (let i = plane; i < target.length; i += itemSize) target[i] = bytes[offset++];
    }
    values[name] = array;
  }
  // A zlib stream ends with the checksum of its content.
  return { ...values, checksum: serialized.subarray(-4).join() };
}

/** Return a function that fetches and deserializes each payload once. A failed fetch is not cached. */
export function createPayloadReader(fetchSerialized) {
  const cache = new Map();
  const readPayload = (key) => {
    if (!cache.has(key)) {
      const payload = Promise.resolve(fetchSerialized(key)).then(deserializePayload);
      cache.set(key, payload);
      payload.catch(() => cache.delete(key));
    }
    return cache.get(key);
  };
  readPayload.invalidate = (prefix) => {
    for (const key of cache.keys()) if (key.startsWith(prefix)) cache.delete(key);
  };
  return readPayload;
}
