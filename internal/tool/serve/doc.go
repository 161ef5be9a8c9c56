// Package serve puts a database on the network, as gRPC, as JSON and as plain HTTP. It uses
// only the public methods of db.DB.
//
// A request passes [Access], then the limits, and then reaches the service, which the plain
// routes under /kv/ call too.
//
// # Invariants
//
//   - Nothing outlives the request that made it. A scan is a page, and a transaction or a
//     feed is one stream, so any node can answer any request, and none can be left behind.
//   - The bytes of a request are counted before they are kept, and those of a reply before they
//     are copied. A request that does not fit is refused, never queued.
//   - A write's receipt is in the same commit as the write. No client can see or change one.
//   - No error or log line holds a token, a key or a value.
package serve
