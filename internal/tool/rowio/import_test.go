package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/slatekv/slatekv/db"
)

func TestOptionsSettleHowAFileIsRead(t *testing.T) {
	byID, byBoth := ReadOptions{Fields: Fields{Key: []string{"id"}}}, ReadOptions{Fields: Fields{Key: []string{"t", "id"}, Value: "v"}}
	for _, c := range []struct {
		options ReadOptions
		input   string
		want    []string
	}{
		{ReadOptions{Quoting: NoQuoting}, "key\tvalue\na\t\"Ann\"\n", []string{`a="Ann"`}},
		{ReadOptions{Quoting: CSVQuoting}, "key\tvalue\na\t\"Ann\"\n", []string{`a=Ann`}},
		{ReadOptions{Quoting: BackslashQuoting}, "key\tvalue\n" + string(Style{}.AppendRow(nil, &db.Row{Key: []byte("\xff\t"), Value: []byte(`"C:\dir"`)})), []string{"\xff\t=\"C:\\dir\""}},
		{byID, "ID;name;expires\n007;\"A;n\";soon\n", []string{`007={"ID":"007","name":"A;n","expires":"soon"}`}},
		{byID, `{"n":{"id":2}, "id":1}`, []string{`1={"n":{"id":2}, "id":1}`}},
		{byBoth, "id,t,v\nc,a/b,1\nb/c,a,2\nc,a%2Fb,3\n", []string{"a%2Fb/c=1", "a/b%2Fc=2", "a%252Fb/c=3"}},
		{byBoth, `{"id":"\u0063","v":[1],"t":"a/b"}`, []string{"a%2Fb/c=[1]"}},
	} {
		got, err := readAll(NewReader(strings.NewReader(c.input), c.options))
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, %v; want %q", c.input, got, err, c.want)
		}
	}
}

func TestTimesAreReadAsDatabasesWriteThem(t *testing.T) {
	want := time.Date(2031, 5, 17, 9, 30, 0, 0, time.UTC)
	for _, text := range []string{
		"2031-05-17 09:30:00+00", "2031-05-17 15:00:00.000000+05:30", "2031-05-17 09:30:00 UTC",
		"2031-05-17 10:30:00", "2031-05-17 10:30:00.000", "1936776600", "1936776600000",
	} {
		if got, err := parseExpiry([]byte(text), time.FixedZone("", 3600)); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestARefusalCostsLittleMoreThanTheLargestRow(t *testing.T) {
	long, lines := endless(strings.Repeat("x", 4096)), endless(strings.Repeat("key1234,some value\n", 200))
	for start, filler := range map[string]endless{`{"key":"a","value":"`: long, "key,value\na,\"": lines} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := NewReader(io.MultiReader(strings.NewReader(start), filler), ReadOptions{}).Read()
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, db.ErrInvalid) || used > db.MaxValueSize*3/2 {
			t.Errorf("%q without end took %d MiB, and gave %v", start, used>>20, err)
		}
	}
}

func TestEscapesDoNotCountAgainstTheLimit(t *testing.T) {
	const size = 200_000
	zeros := string(Style{JSON: true}.AppendRow(nil, &db.Row{Key: []byte("k"), Value: make([]byte, size)}))
	for _, input := range []string{zeros, "key,value\nk,\"" + strings.Repeat(`""`, size) + `"`, "key,value\nk,\"" + strings.Repeat("x\n", size/2) + `"`} {
		r := NewReader(strings.NewReader(input), ReadOptions{})
		r.lines.limit = size + 100
		if row, err := r.Read(); err != nil || len(row.Value) != size {
			t.Errorf("%.30q: %d bytes, %v", input, len(row.Value), err)
		}
	}
}

func TestCompressedInputIsUnpackedOrCalledShort(t *testing.T) {
	text := []byte("key,value\na,1\n")
	var gzipped bytes.Buffer
	w := gzip.NewWriter(&gzipped)
	_, err := w.Write(text)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	for _, packed := range [][]byte{gzipped.Bytes(), zstd.EncodeTo(nil, text)} {
		if got, err := io.ReadAll(Unpack(bytes.NewReader(packed))); err != nil || !bytes.Equal(got, text) {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := io.ReadAll(Unpack(bytes.NewReader(packed[:len(packed)-6]))); !strings.Contains(fmt.Sprint(err), "cut short") {
			t.Errorf("without its end: %v", err)
		}
	}
}

func TestRepeatsAreCountedExactlyBeyondMemory(t *testing.T) {
	for _, length := range []int{64, 1000, runLength} {
		r := NewRepeats()
		r.length = length
		for i := range 5000 {
			r.Add(fmt.Append(nil, i/2%700))
		}
		if got, err := r.Count(); err != nil || got != 5000-700 {
			t.Errorf("in runs of %d: %d, %v", length, got, err)
		}
		r.Close()
	}
}

func TestEveryTenDigitExpiryIsUnixSeconds(t *testing.T) {
	for text, want := range map[string]time.Time{
		"9999999999":    time.Unix(9999999999, 0),
		"9999999999.25": time.Unix(9999999999, 250e6),
		"1000000000.5":  time.Unix(1000000000, 500e6),
	} {
		if got, err := parseExpiry([]byte(text), nil); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}
