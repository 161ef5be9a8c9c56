package rowio

import (
	"bytes"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

func FuzzEveryRowSurvivesTheTrip(f *testing.F) {
	f.Add([]byte("k"), []byte(""), uint64(0), false)
	f.Add([]byte("\xff\x00"), []byte("\xed\xa0\x80"), uint64(1936776600123), false)
	f.Add([]byte("\ufeff\"\\\r\n"), []byte("\u2028\ufffd😀\x00\x7f"), uint64(1<<50), false)
	f.Add([]byte("\xff"), []byte("text"), uint64(1), true)
	f.Fuzz(func(t *testing.T, key, value []byte, millis uint64, hex bool) {
		if len(key) == 0 || len(key) > db.MaxKeySize {
			t.Skip()
		}
		row := db.Row{Key: key, Value: value}
		millis %= 1 << 60
		if millis > 0 {
			row.Expires = time.UnixMilli(int64(millis))
		}
		line := Style{JSON: true, Hex: hex}.AppendRow(nil, &row)
		got, err := NewReader(bytes.NewReader(line), ReadOptions{Hex: hex}).Read()
		if err != nil || !bytes.Equal(got.Key, key) || !bytes.Equal(got.Value, value) || !got.Expires.Equal(row.Expires) {
			t.Fatalf("%s was read as %q, %q, %v: %v", line, got.Key, got.Value, got.Expires, err)
		}
	})
}

func TestAListingKeepsEachRowOnOneHarmlessLine(t *testing.T) {
	row := db.Row{Key: []byte("a\tb\\"), Value: []byte("é\r\n\x1b[2J\u009b\xff\x7f\ufffd")}
	if got, want := string(Style{}.AppendRow(nil, &row)), `a\tb\\`+"\t"+`é\r\n\x1b[2J\xc2\x9b\xff\x7f`+"\ufffd\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEachChangeOfACommitHasALine(t *testing.T) {
	at := time.Date(2031, 5, 17, 9, 30, 0, 0, time.UTC)
	commit := db.Commit{Seq: 7, Time: at, Changes: []db.Change{
		{Op: db.OpPut, Key: []byte("a"), Value: []byte("\xff"), Expires: at.Add(time.Hour)},
		{Op: db.OpDelete, Key: []byte("b")},
		{Op: db.OpDeleteRange, Range: db.Range{Start: []byte("c")}},
	}}
	for style, want := range map[Style]string{
		{}: "7\tput\ta\t\\xff\n7\tdelete\tb\n7\tdelete-range\tc\t\n",
		{JSON: true}: `{"seq":7,"time":"2031-05-17T09:30:00Z","op":"put","key":"a","value_base64":"/w==","expires":"2031-05-17T10:30:00Z"}
{"seq":7,"time":"2031-05-17T09:30:00Z","op":"delete","key":"b"}
{"seq":7,"time":"2031-05-17T09:30:00Z","op":"delete-range","from":"c","to":""}
`} {
		if got := string(style.AppendCommit(nil, &commit)); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	}
}

func TestEveryByteIsJudgedAlikeWhereverItStands(t *testing.T) {
	for c := range 256 {
		for at := range 17 {
			text, want := []byte("the quick fox ~ !"), at
			text[at] = byte(c)
			if plainPrefix(text[at:at+1]) == 1 {
				want = len(text)
			}
			if got := plainPrefix(text); got != want {
				t.Fatalf("%q has %d plain bytes, not %d", text, want, got)
			}
		}
	}
}
