package serve

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// beyond is a key that comes after the receipts.
const beyond = "\xff\xff\xff"

func TestRowsComeBackInEveryProtocol(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("a", "1"), merge("a", "2"), put("empty", ""), put("gone", "x"), remove("gone"))
		for _, client := range []api.KVClient{n.grpc, n.json} {
			one, err := client.Get(n.Ctx, &api.GetRequest{Key: []byte("a")})
			n.Expect(err == nil && one.Found && string(one.Value) == "12", "got %v, %v", one, err)
			many, err := client.GetMany(n.Ctx, &api.GetManyRequest{Keys: [][]byte{[]byte("gone"), []byte("a"), []byte("empty")}})
			want := &api.GetManyResponse{Results: []*api.GetResponse{{}, one, {Found: true}}}
			n.Expect(err == nil && proto.Equal(many, want), "got %v, %v", many, err)
		}
		n.holdsNothing()
	})
}

func TestGetManyFetchesNeighboursInParallel(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.BlockSize, w.Base.MemtableSize = 16<<10, 0
		rows, loader := Numbered(4096, "v", 200), w.OpenDB("app")
		w.OK(Failure(loader.Ingest(w.Ctx, rows.Sorted())))
		w.OK(loader.Close(w.Ctx))
		o, link := w.Faulty(1)
		o.CacheRAM = 0
		n := start(w, w.OpenDBWith("app", o), Options{})
		peak := link.Peak(Gets(Tables))
		link.At(Gets(Tables), func() { time.Sleep(RoundTrip) })
		r := new(api.GetManyRequest)
		for _, key := range rows.Keys() {
			r.Keys = append(r.Keys, []byte(key))
		}
		reply, err := n.grpc.GetMany(n.Ctx, r)
		n.OK(err)
		for i, row := range reply.Results {
			n.Expect(string(row.Value) == rows[Key(i)], "row %d is wrong", i)
		}
		n.Expect(peak() >= parallelGets/2, "%d blocks were fetched at once", peak())
	})
}

func TestPagesCoverARangeOnceInEitherDirection(t *testing.T) {
	story(t, Options{}, func(n *node) {
		var all []string
		for _, key := range []string{"a", "a\x00", "b/1", "b/2", "c", beyond, beyond + "z"} {
			n.write("id of "+url.QueryEscape(key), put(key, "v"))
			all = append(all, key+"=v")
		}
		for limit := range uint32(9) {
			rows, _ := n.pages(&api.ScanRequest{Limit: limit})
			n.SameList(rows, all...)
			rows, _ = n.pages(&api.ScanRequest{Limit: limit, Reverse: true})
			slices.Reverse(rows)
			n.SameList(rows, all...)
			rows, _ = n.pages(&api.ScanRequest{Limit: limit, KeysOnly: true, Range: &api.Range{Prefix: []byte("b/")}})
			n.SameList(rows, "b/1=", "b/2=")
		}
		for i := range 5 {
			n.write("", put(fmt.Sprint("large/", i), strings.Repeat("x", pageBytes/2)))
		}
		rows, pages := n.pages(&api.ScanRequest{Range: &api.Range{Start: []byte("l"), End: []byte("m")}})
		n.Expect(len(rows) == 5 && pages == 3, "%d rows came in %d pages", len(rows), pages)
		n.holdsNothing()
	})
}

func TestAWriteTakesEffectOnlyIfItsConditionsHold(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("a", "1"), put("empty", ""))
		try := func(conditions ...*api.Condition) error {
			return Failure(n.grpc.Write(n.Ctx, &api.WriteRequest{Conditions: conditions, Changes: []*api.Change{merge("a", "+")}}))
		}
		n.refused(try(absent("b"), equals("a", "2")), connect.CodeFailedPrecondition, "condition 2")
		n.refused(try(absent("empty")), connect.CodeFailedPrecondition)
		n.refused(try(equals("b", "")), connect.CodeFailedPrecondition)
		n.refused(try(&api.Condition{Key: []byte("b"), Test: &api.Condition_Absent{}}), connect.CodeInvalidArgument)
		n.OK(try(absent("b"), equals("a", "1"), equals("empty", "")))
		n.shows("a=1+", "empty=")
	})
}

func TestARetriedWriteIsAppliedOnceEvenByTheNextWriter(t *testing.T) {
	story(t, Options{}, func(n *node) {
		r := &api.WriteRequest{RequestId: "one", Conditions: []*api.Condition{absent("k")}, Changes: []*api.Change{merge("k", "x")}}
		replies := make([]*api.WriteResponse, 20)
		n.OK(Together(len(replies), func(i int) (err error) {
			replies[i], err = n.grpc.Write(n.Ctx, r)
			return err
		}))
		next := start(n.World, n.OpenDB("app"), Options{})
		late, err := next.json.Write(n.Ctx, r)
		n.OK(err)
		firsts := 0
		for _, reply := range append(replies, late) {
			n.Expect(reply.Seq == late.Seq && reply.Seq != 0, "the numbers %d and %d differ", reply.Seq, late.Seq)
			if !reply.Repeated {
				firsts++
			}
		}
		n.Expect(firsts == 1, "%d replies claim the commit", firsts)
		next.shows("k=x")

		other := &api.WriteRequest{RequestId: "one", Changes: []*api.Change{merge("k", "y")}}
		n.refused(Failure(next.grpc.Write(n.Ctx, other)), connect.CodeAlreadyExists)
		Pass(receiptTTL + time.Second)
		n.OK(Failure(next.grpc.Write(n.Ctx, other)))
		next.shows("k=xy")
	})
}

func TestAWriteWhoseOutcomeIsUnknownCanBeRetried(t *testing.T) {
	Story(t, func(w *World) {
		o, link := w.Faulty(1)
		o.MergeOperator = db.Append()
		n := start(w, w.OpenDBWith("app", o), Options{})
		hold := link.Hold(Puts(Slots))
		r := &api.WriteRequest{RequestId: "one", Changes: []*api.Change{merge("k", "x")}}
		n.refused(Failure(n.grpc.Write(n.Ctx, r)), connect.CodeUnknown)
		err := Failure(n.grpc.Write(n.Ctx, r))
		n.Expect(err != nil, "a write that is not durable was acknowledged")
		hold.Release()
		reply, err := n.grpc.Write(n.Ctx, r)
		n.Expect(err == nil && reply.Repeated, "got %v, %v", reply, err)
		n.shows("k=x")
	})
}

func TestNoClientCanSeeOrChangeAReceipt(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("one", put("a", "1"), put(beyond, "2"))
		key := reservedPrefix + "one"
		n.OK(Failure(n.db.Get(n.Ctx, []byte(key))))
		for _, r := range []*api.WriteRequest{
			{Changes: []*api.Change{put(key, "")}}, {Changes: []*api.Change{merge(key, "")}},
			{Changes: []*api.Change{remove(key)}}, {Conditions: []*api.Condition{absent(key)}},
		} {
			n.refused(Failure(n.grpc.Write(n.Ctx, r)), connect.CodeInvalidArgument, "reserved")
		}
		n.refused(Failure(n.grpc.GetMany(n.Ctx, &api.GetManyRequest{Keys: [][]byte{[]byte(key)}})), connect.CodeInvalidArgument)
		n.answers(http.StatusBadRequest, "GET", "/kv/"+url.PathEscape(key), "")
		n.shows("a=1", beyond+"=2")

		n.write("", removeRange(&api.Range{Start: []byte{0}}), removeRange(&api.Range{Prefix: []byte(key)}))
		n.Expect(n.write("one", put("a", "1"), put(beyond, "2")).Repeated, "a range delete took the receipt")
		n.shows()
	})
}

func TestAnEmptyStringDeletesNoRange(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("k", "v"))
		a, z := []byte("a"), []byte("z")
		for _, keys := range []*api.Range{{}, {Start: a, End: []byte{}}, {Start: z, End: a}, {Prefix: a, End: z}} {
			for _, client := range []api.KVClient{n.grpc, n.json} {
				n.refused(Failure(client.Write(n.Ctx, &api.WriteRequest{Changes: []*api.Change{removeRange(keys)}})), connect.CodeInvalidArgument)
			}
		}
		n.shows("k=v")
	})
}

func TestATransactionSeesItsWritesAndConflictsOverWhatItRead(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("a", "1"), put("b", "2"), put("c", "3"))
		winner, loser := n.transact(n.Ctx), n.transact(n.Ctx)
		winner.do(begin(""))
		loser.do(begin(""))
		winner.do(writeStep(merge("a", "+"), remove("b"), removeRange(&api.Range{Prefix: []byte("c")}), put("d", "4")))
		n.Expect(string(winner.do(getStep("a")).GetGet().Value) == "1+", "the transaction misses its own write")
		n.Expect(len(winner.do(scanStep).GetScan().Rows) == 2, "its scan misses its own writes")
		loser.do(getStep("d"))
		loser.do(writeStep(put("e", "5")))
		n.shows("a=1", "b=2", "c=3")

		n.write("a receipt is no cause of conflict")
		n.Expect(winner.do(commitStep).GetCommitted().Seq != 0, "the commit has no number")
		n.refused(Failure(loser.try(commitStep)), connect.CodeAborted)
		n.shows("a=1+", "d=4")
		n.refused(Failure(n.transact(n.Ctx).try(commitStep)), connect.CodeInvalidArgument, "begin")
		n.holdsNothing()
	})
}

func TestATransactionWithAnIDCommitsOnce(t *testing.T) {
	story(t, Options{}, func(n *node) {
		first, second := n.transact(n.Ctx), n.transact(n.Ctx)
		for _, tx := range []transaction{first, second} {
			tx.do(begin("one"))
			tx.do(writeStep(merge("k", "x")))
		}
		seq := first.do(commitStep).GetCommitted().Seq
		n.refused(Failure(second.try(commitStep)), connect.CodeAborted)
		again := n.transact(n.Ctx).do(begin("one")).GetCommitted()
		n.Expect(again.GetRepeated() && again.Seq == seq, "got %v after commit %d", again, seq)
		n.shows("k=x")

		n.write("two")
		n.refused(Failure(n.transact(n.Ctx).try(begin("two"))), connect.CodeAlreadyExists)
		n.holdsNothing()
	})
}

func TestAbandonedTransactionsAreRolledBack(t *testing.T) {
	story(t, Options{}, func(n *node) {
		ctx, hangUp := context.WithCancel(n.Ctx)
		gone, ended, silent := n.transact(ctx), n.transact(n.Ctx), n.transact(n.Ctx)
		for _, tx := range []transaction{gone, ended, silent} {
			tx.do(begin(""))
			tx.do(writeStep(put("k", strings.Repeat("x", 4*ownBytes))))
		}
		hangUp()
		_ = gone.CloseResponse()
		n.OK(ended.CloseRequest())
		Pass(time.Second)
		n.Expect(n.db.Stats().Transactions == 1, "%d transactions are open", n.db.Stats().Transactions)
		Pass(callTime)
		n.holdsNothing()
		n.refused(Failure(silent.Receive()), connect.CodeDeadlineExceeded)
		n.shows()
	})
}

func TestAFeedFollowsItsRangeForAsLongAsItLikes(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("b/before", "0"))
		for _, client := range []api.KVClient{n.grpc, n.json} {
			feed := n.follow(client, &api.FeedRequest{Range: &api.Range{Prefix: []byte("b/")}})
			start := feed.Msg().Seq
			n.write("", put("a", "elsewhere"))
			Pass(10 * callTime)
			seq := n.write(fmt.Sprint(start), put("a", "elsewhere"), remove("b/1"), removeRange(&api.Range{Start: []byte("a"), End: []byte("b/5")})).Seq
			for feed.Receive() && len(feed.Msg().Changes) == 0 {
				n.Expect(feed.Msg().Seq < seq, "the feed skipped to %d", feed.Msg().Seq)
			}
			n.OK(feed.Err())
			want := &api.FeedResponse{Seq: seq, Time: feed.Msg().Time, Changes: []*api.Change{remove("b/1"), removeRange(&api.Range{Start: []byte("b/"), End: []byte("b/5")})}}
			n.Expect(proto.Equal(feed.Msg(), want), "got %v", feed.Msg())

			_ = feed.Close()
		}
		n.holdsNothing()
	})
}

func TestAFeedSaysHowFarItHasComeWhileItsRangeIsQuiet(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.Retention = time.Hour
		n := start(w, w.OpenDB("app"), Options{})
		for _, keys := range []*api.Range{{Prefix: []byte("b")}, {Start: []byte("b")}} { // the second holds the receipts
			feed := n.follow(n.grpc, &api.FeedRequest{Range: keys})
			n.write(keys.String()+"1", put("a", "1"))
			Pass(positionInterval)
			seq := n.write(keys.String()+"2", put("a", "2")).Seq
			n.Expect(feed.Receive() && feed.Msg().Seq == seq && len(feed.Msg().Changes) == 0, "got %v, %v", feed.Msg(), feed.Err())
		}
	})
}

func TestAFeedResumesAndItsChangesCanBeWrittenElsewhere(t *testing.T) {
	story(t, Options{}, func(n *node) {
		mirror := start(n.World, n.OpenDB("mirror"), Options{})
		after := n.write("", put("old", "0")).Seq
		n.write("one", put("a", "1"), merge("a", "2"), put("z", "3"))
		n.answers(http.StatusNoContent, "PUT", "/kv/brief?ttl=1m", "4")
		n.write("", removeRange(&api.Range{Start: []byte("x")}))
		feed := n.follow(n.grpc, &api.FeedRequest{After: &after})
		for range 3 {
			n.Expect(feed.Receive(), "%v", feed.Err())
			mirror.write("", feed.Msg().Changes...)
		}
		mirror.shows("a=12", "brief=4")
		Pass(time.Minute)
		mirror.shows("a=12")
	})
}

func TestPlainRoutesTakeKeysAsTheyAre(t *testing.T) {
	story(t, Options{}, func(n *node) {
		for path, key := range map[string]string{
			"a/b": "a/b", "a//b/": "a//b/", "../x/./..": "../x/./..", "/": "/", "a%2Fc": "a/c", "%00%ff%3F+%20%252F": "\x00\xff?+ %2F",
		} {
			n.answers(http.StatusNoContent, "PUT", "/kv/"+path, "<script>")
			n.shows(key + "=<script>")
			value, h := n.answers(http.StatusOK, "GET", "/kv/"+path, "")
			n.Expect(value == "<script>", "got %q", value)
			n.SameList([]string{h.Get("Content-Type"), h.Get("X-Content-Type-Options"), h.Get("Content-Disposition")}, "application/octet-stream", "nosniff", "attachment")
			n.answers(http.StatusNoContent, "DELETE", "/kv/"+path, "")
			n.answers(http.StatusNotFound, "GET", "/kv/"+path, "")
		}
	})
}

func TestPlainWritesHaveConditionsAndIDs(t *testing.T) {
	story(t, Options{}, func(n *node) {
		_, first := n.answers(http.StatusNoContent, "PUT", "/kv/k", "1", "If-None-Match", "*", "Idempotency-Key", "one")
		n.answers(http.StatusPreconditionFailed, "PUT", "/kv/k", "2", "If-None-Match", "*")
		n.answers(http.StatusNoContent, "PUT", "/kv/k", "3")
		_, again := n.answers(http.StatusNoContent, "PUT", "/kv/k", "1", "If-None-Match", "*", "Idempotency-Key", "one")
		n.Expect(first.Get("Slatekv-Seq") == again.Get("Slatekv-Seq"), "got %v, then %v", first, again)
		n.answers(http.StatusConflict, "DELETE", "/kv/k", "", "Idempotency-Key", "one")
		n.shows("k=3")
	})
}
