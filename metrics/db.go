package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
)

// ForDB returns a collector of slatekv_* metrics for the Stats method of a writer
// or a reader. Databases that share a cache each report the whole of it.
func ForDB(name string, stats func() db.Stats) prometheus.Collector {
	return newCollector("slatekv_", name, stats, dbSamples)
}

func dbSamples(s db.Stats) []sample {
	samples := append(requestSamples(s.Requests, s.RequestLatency),
		of("writer", bit(s.Role == db.RoleWriter), "Whether the handle is the writer."),
		of("seeking", bit(s.Role == db.RoleSeeking), "Whether the handle is a node that has lost the writer, so that its calls wait."),
		of("last_sequence", float64(s.Last), "The number of the last write that the handle has applied."),
		of("durable_sequence", float64(s.Durable), "The number of the last write known to be durable."),
		of("oldest_feed_sequence", float64(s.Oldest), "The earliest position from which a feed can start."),
		of("durable_lag_seconds", s.DurableLag.Seconds(), "How long the oldest write that is not durable has waited."),
		of("staleness_seconds", s.Staleness.Seconds(), "How long ago the store last confirmed that the handle was current."),
		of("lag_seconds", s.Lag.Seconds(), "How long ago a node that is not the writer last had all that the writer had."),
		of("takeovers_total", s.Takeovers, "Times that a node has replaced a writer that had not closed."),

		of("memtable_bytes", s.Memory, "Memory held by writes that are not yet in tables."),
		of("write_stalls_total", s.Stalls, "Writes that were held back."),
		of("write_stall_seconds_total", s.Stalled.Seconds(), "The waits of writes that were held back."),

		of("conflicts_total", s.Conflicts, "Tries of transactions that lost to another write, retried or not."),
		of("scanned_entries_total", s.Scanned, "Entries that finished scans have looked at, dead ones included."),

		of("runs", s.Runs, "Sorted runs in the database."),
		of("tables", s.Tables, "Tables in the database."),
		of("table_bytes", s.TableBytes, "Stored bytes in live tables."),
		of("garbage_bytes", s.GarbageBytes, "Stored bytes in tables that wait for GC."),
		of("compaction_debt_bytes", s.CompactionDebt, "Bytes that wait to be merged."),

		of("flushes_total", s.Flushes, "Flushes of recent writes to tables."),
		of("flushed_bytes_total", s.FlushedBytes, "Bytes that flushes wrote."),
		of("compactions_total", s.Compactions, "Compaction jobs that this process finished."),
		of("compacted_bytes_total", s.CompactedBytes, "Bytes that those jobs wrote."),
		of("collected_objects_total", s.Collected, "Objects that this process deleted."),
		of("collected_bytes_total", s.CollectedBytes, "Bytes that this process deleted."),

		of("snapshots", s.Snapshots, "Snapshots that are open."),
		of("oldest_snapshot_age_seconds", s.OldestSnapshot.Seconds(), "The age of the oldest open snapshot."),
		of("cursors", s.Cursors, "Cursors and scans that are open."),
		of("oldest_cursor_age_seconds", s.OldestCursor.Seconds(), "The age of the oldest open cursor or scan."),
		of("transactions", s.Transactions, "Transactions that were begun and have not ended."),
		of("oldest_transaction_age_seconds", s.OldestTransaction.Seconds(), "The age of the oldest open transaction."),
		of("feeds", s.Feeds, "Feeds that are open."),
		of("oldest_feed_age_seconds", s.OldestFeed.Seconds(), "The age of the oldest open feed."),
		of("failures_total", s.Failures, "Failures of background work, each of which is also logged."),

		of("cache_meta_bytes", s.Cache.MetaBytes, "Memory held by filters and indexes."),
		of("cache_disk_errors_total", s.Cache.DiskErrors, "Faults and damage in the cache's disk tier."),
	)
	for op, calls := range map[string]db.Calls{"get": s.Gets, "get_many": s.GetManys, "scan": s.Scans, "write": s.Writes, "commit": s.Commits} {
		samples = append(samples,
			of("calls_total", calls.Count, "Calls that the program has begun.").by("op", op),
			of("call_errors_total", calls.Errors, "Calls that failed, other than for a missing row or a conflict.").by("op", op),
			histogram("call_duration_seconds", calls.Latency, "How long calls took, from a sample if they are frequent.").by("op", op))
	}
	for name, tier := range map[string]cache.Tier{"rows": s.Cache.Rows, "blocks": s.Cache.Blocks, "disk": s.Cache.Disk} {
		samples = append(samples,
			of("cache_hits_total", tier.Hits, "Lookups that a tier of the cache answered.").by("tier", name),
			of("cache_misses_total", tier.Misses, "Lookups that a tier of the cache could not answer.").by("tier", name),
			of("cache_bytes", tier.Bytes, "Bytes charged to a tier of the cache.").by("tier", name))
	}
	return samples
}

func bit(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
