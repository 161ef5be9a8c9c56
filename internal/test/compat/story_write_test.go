package compat

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
)

// writeStory leaves in dir a database that has lived through the steps of [storyRows], with a
// backup and a clone. It is saved while two nodes run, so its last writes are only in the WAL.
func writeStory(t *testing.T, dir, name string, keys *db.Keyring) {
	time.Sleep(time.Until(storyBegan))
	store, url := samples(t), root+name
	w := harness.NewWorld(t, must(objstore.Open(t.Context(), url)))
	harness.UsePages(t, url, 128) // which gives a small database pages and archived chapters
	harness.ShareFewHotRows()
	ctx, with := w.Ctx, db.Options{Keyring: keys, Logger: harness.Quiet}
	o := db.Options{
		Keyring: keys, MergeOperator: db.Append(), NoUpkeep: true, BlockSize: 512,
		Retention: forAges, DefaultTTL: forAges, EraseWithin: 24 * time.Hour,
	}
	reach := func(step int) { time.Sleep(time.Until(after(step).Add(-30 * time.Minute))) }
	backUp := func() {
		must(db.Backup(ctx, url+"-backup", db.Source{URL: url}, &db.AdminOptions{Options: with, KeepVersions: 3}))
	}

	d := w.Open(o)
	d.MustLoad(storyRows(loaded))

	reach(merged)
	var b db.Batch
	b.MergeExpiring([]byte("window"), []byte("a"), db.At(farFuture.AddDate(1, 0, 0)))
	b.MergeExpiring([]byte("window"), []byte("b"), db.At(after(restored).Add(time.Minute)))
	b.MergeExpiring([]byte("window"), []byte("c"), db.At(farFuture.AddDate(2, 0, 0)))
	must(d.Write(ctx, &b, nil))
	d.MustFlush()

	reach(ingested)
	must(d.Ingest(ctx, harness.Rows{"ingested": large("ingested")}.Sorted()))
	must(d.Ingest(ctx, harness.Rows{"ingested too": "with a base that is not full"}.Sorted()))
	backUp()

	reach(emptied)
	check(t, d.DeleteRange(ctx, db.Everything()))
	d.MustCompact(&db.CompactOptions{Full: true})

	reach(restored)
	must(d.Restore(ctx, db.AtTime(after(ingested)), db.Everything()))
	must(db.CreateCheckpointAt(ctx, url, "past", db.AtTime(after(ingested)), 0, &with))
	check(t, db.Clone(ctx, url+"-clone", db.Source{URL: url, At: db.AtTime(after(merged))}, &with))
	d.MustClose()

	reach(unlogged)
	noWAL := o
	noWAL.NoWAL = true
	d = w.Open(noWAL)
	d.MustPut("large", large("second"))
	d.MustCompact(&db.CompactOptions{Full: true})
	backUp()

	reach(damaged)
	before := w.Sizes(".sst")
	must(d.Ingest(ctx, harness.Rows{"~lost": "with its table"}.Sorted()))
	d.MustClose()
	for table := range w.Sizes(".sst") {
		if _, old := before[table]; !old {
			w.Remove(table)
		}
	}

	reach(repaired)
	must(db.Repair(ctx, url, &db.RepairOptions{AdminOptions: db.AdminOptions{Options: with}, GiveUp: true}))
	w.Collect()

	reach(forwarded)
	killed := w.Process(o) // leaves its role and its compaction in the manifest
	killed.Link.DieAt(harness.Puts(".sst"))
	full := killed.CompactorOptions()
	full.Full = true
	w.Expect(harness.Failure(compactor.RunOnce(w.Within(time.Second), url, full)) != nil, "the compactor was not cut short")
	r := w.Follow(with)
	for range 3 {
		w.Get(r, string(rowKey(1)))
	}
	time.Sleep(time.Minute) // in which it lists that row as hot
	check(t, r.Close(ctx))
	network := harness.NewNetwork()
	w.Join(network, "a", o)
	follower := w.Join(network, "b", o)
	must(follower.Ingest(ctx, harness.Rows{"sent/ingest": "1"}.Sorted()))
	follower.MustPut("sent/large", large("logged"))
	follower.MustMerge("window", "d")
	save(t, store, dir)
}
