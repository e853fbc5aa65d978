// How both halves reach Envoy's server.

import { lstatSync } from "node:fs";
import { connect } from "node:net";
import { dirname } from "node:path";

/**
 * A connection, or undefined while there is no server. One that ends removes its folder, and in a
 * shared temporary folder another user could then take that name.
 *
 * @param {string} path
 * @param {() => void} onClose
 */
export function link(path, onClose) {
  const folder = lstatSync(dirname(path), { throwIfNoEntry: false });
  if (!folder?.isDirectory() || folder.uid !== process.getuid?.()) return undefined;
  return connect(path)
    .on("close", onClose)
    .on("error", () => {}); // It closes next.
}
