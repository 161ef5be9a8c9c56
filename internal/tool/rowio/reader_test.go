package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/slatekv/slatekv/db"
)

// readAll returns each row as key=value, with @expiry if it has one.
func readAll(r *Reader) (rows []string, err error) {
	for {
		row, err := r.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return rows, err
		}
		text := fmt.Sprintf("%s=%s", row.Key, row.Value)
		if !row.Expires.IsZero() {
			text += "@" + row.Expires.Format(time.RFC3339Nano)
		}
		rows = append(rows, text)
	}
}

func utf16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	plain := []string{"a=1", "é=2"}
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"nothing":                  {"", nil},
		"JSON":                     {`{"key":"a","value":"1"}` + "\n" + ` { "value" : "2", "key" : "\u00e9" } `, plain},
		"JSON from Windows":        {"\ufeff\r\n" + `{"key":"a","value":"1"}` + "\r\n \r\n" + `{"key":"é","value":"2"}` + "\r\n", plain},
		"JSON from PowerShell":     {utf16(`{"key":"a","value":"1"}` + "\r\n" + `{"key":"é","value":"2"}`), plain},
		"base64 and emptiness":     {`{"key_base64":"/wA=","value":"","expires":null}`, []string{"\xff\x00="}},
		"a surrogate pair":         {`{"key":"\ud83d\ude00","value":"\u0000"}`, []string{"😀=\x00"}},
		"an expiry with a zone":    {`{"key":"a","value":"1","expires":"2031-05-17T11:30:00.123+02:00"}` + "\n" + `{"key":"b","value":"2"}`, []string{"a=1@2031-05-17T09:30:00.123Z", "b=2"}},
		"an expiry in year one":    {`{"key":"a","value":"1","expires":"0001-01-01T00:00:00Z"}`, []string{"a=1@" + longAgo.Format(time.RFC3339Nano)}},
		"CSV":                      {"key,value\na,1\né,2", plain},
		"carriage returns":         {"key,value\ra,1\ré,2\r", plain},
		"doubled returns":          {"key,value\r\r\na,1\r\r\né,2\r\r\n", plain},
		"a zone with no colon":     {"key,value,expires\na,1,2031-05-17T11:30:00+0200", []string{"a=1@2031-05-17T09:30:00Z"}},
		"only a header":            {"key,value\n", nil},
		"any order and case":       {"id,Value, KEY ,note\n7,1,a,x\n8,2,é\n", plain},
		"semicolons":               {"\ufeffkey;value\r\na;1,5\r\n", []string{"a=1,5"}},
		"a sep= line":              {"sep=:\nkey:value\na:1\né:2\n", plain},
		"Unicode text":             {utf16("key\tvalue\r\na\t1\r\né\t2\r\n"), plain},
		"a pair in UTF-16":         {utf16("key,value\na,😀"), []string{"a=😀"}},
		"U+FFFD in UTF-16":         {utf16("key,value\na,\ufffd"), []string{"a=\ufffd"}},
		"joined sheets":            {"\ufeffkey,value\r\na,1\r\n\ufeffkey,value\r\né,2\r\n", plain},
		"joined JSON":              {"\ufeff" + `{"key":"a","value":"1"}` + "\n\ufeff" + `{"key":"é","value":"2"}`, plain},
		"Markdown":                 {"| key | value |\n|:--|--:|\n| a   | \"x\" \\| y |\n| - | - |\n", []string{`a="x" | y`, "-=-"}},
		"psql":                     {" key | value \n-----+-------\n a   |     1\n é   |     2\n(2 rows)\n", plain},
		"mysql":                    {"+-----+-------+\n| key | value |\n+-----+-------+\n| a   | 1     |\n| é   | 2     |\n+-----+-------+\n", plain},
		"quotes that a TSV needs":  {"key\tvalue\na\t\"5\"\"\"\nb\t\"1\n2\"\nc\tC:\\dir\n", []string{`a=5"`, "b=1\n2", `c=C:\dir`}},
		"numbered rows":            {",key,value\n0,a,1\n1,é,2\n", plain},
		"JSON of any type":         {`{"key":12345678901234567890,"value":{"a":[1.10,null]}}`, []string{`12345678901234567890={"a":[1.10,null]}`}},
		"U+FFFD in UTF-8":          {"\ufeffkey,value\na,\ufffd", []string{"a=\ufffd"}},
		"titles and empty rows":    {"Price list,,\n,,\n\nkey,value,\na,1,\n,,\n\né,2,,\n,,\n", plain},
		"quotes":                   {"\"key\",\"value\"\n\"a,b\",\"say \"\"hi\"\"\r\n\r\nbye\"\n", []string{"a,b=say \"hi\"\r\n\r\nbye"}},
		"breaks in a CRLF file":    {"key,value\r\na,\"1\r\n2\n3\r4\r\"\r\nb,\"\r\r\n\"\r\n", []string{"a=1\r\n2\n3\r4\r", "b=\r\r\n"}},
		"breaks in a CR file":      {"key,value\ra,\"1\r\n2\n3\r4\"\rb,5\nc,6", []string{"a=1\r\n2\n3\r4", "b=5", "c=6"}},
		"a long line in a CR file": {"key,value\ra," + strings.Repeat("x", 200_000) + "\rb,2\r", []string{"a=" + strings.Repeat("x", 200_000), "b=2"}},
		"quotes within cells":      {"key\tvalue\nj\t{\"a\":\"b\"}\nd\t5\"\n", []string{`j={"a":"b"}`, `d=5"`}},
		"spaces are data":          {"key,value\n a , 1 \nb,\n", []string{" a = 1 ", "b="}},
		"unless the header pads":   {"key, value\na, 1\né, \"2\"\n", plain},
		"optional columns":         {"key_base64,value,expires\nYQ==,1,2031-05-17 09:30:00Z\nYg==,2,\nYw==,3\n", []string{"a=1@2031-05-17T09:30:00Z", "b=2", "c=3"}},
	} {
		got, err := readAll(NewReader(iotest.OneByteReader(strings.NewReader(c.input)), ReadOptions{}))
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestABadLineIsNamedWithItsCause(t *testing.T) {
	const good = `{"key":"a","value":"1"}` + "\n\n"
	for input, want := range map[string]string{
		good + `{"key":"a"}`:                                 `line 3: "value" is missing`,
		good + `{"value":""}`:                                `line 3: "key" is missing`,
		good + `{"key":"","value":""}`:                       `line 3: the key is empty`,
		good + `{"key":"a","value":"1","ttl":"1h"}`:          `line 3: unknown field "ttl"`,
		good + `{"key":"a","key":"b","value":"1"}`:           `line 3: "key" appears twice`,
		good + `{"key":"a","key_base64":"YQ==","value":"1"}`: `line 3: "key" and "key_base64" are both given`,
		good + `{"key":"a","value_base64":1}`:                `line 3: "value_base64" must be a string, not a number`,
		good + `{"key":null,"value":"1"}`:                    `line 3: "key" must be a string, not null`,
		good + `{"key":"a","value":"\ud800 alone"}`:          `line 3: bad JSON at byte 21: invalid surrogate pair`,
		good + "{\"key\":\"a\",\"value\":\"\xe9t\"}":         `line 3: it is not UTF-8`,
		good + `{"key":"a","value_base64":"!"}`:              `line 3: "value_base64": illegal base64`,
		good + `{"key":"a","value":"","expires":"1/2/31"}`:   `line 3: "expires": "1/2/31" is not a time with a zone`,
		good + `{"key":"a","value":"cut`:                     `line 3: the object does not end on this line`,
		good + `{"key":"a","value":"1"},`:                    `line 3: more follows the object`,
		good + `{"key":"a","value":"1",}`:                    `line 3: bad JSON`,
		good + `key,value`:                                   `line 3: want an object`,
		`[{"key":"a","value":"1"}]`:                          `line 1: this is a JSON array`,

		"key\tvalue\na\t\"Ann\"\n":                     `line 2: a cell is in quotes`,
		"key|value\na|\"x\nb|y\"\n":                    `line 2: a cell is in quotes`,
		"key\tvalue\na\tC:\\\\dir\n":                   `line 2: a cell has a backslash`,
		"key,value\na,1\nVALUE,KEY\n":                  `line 3: it repeats the header`,
		"key,value\na,1\n\ufeffid,name\n":              `line 3: it starts with a byte order mark`,
		"tenant,key,value\nx,a,1\ny,a,2\n":             `line 3: it has the key of an earlier row`,
		"key,value,\na,1,5\n":                          `line 2: cell 3 is under a blank header`,
		"key,value,expires\na,1,2031-05-17 09:30:00\n": `line 2: "expires": "2031-05-17 09:30:00" has no time zone`,
		"key,value,expires\na,1,3600\n":                `line 2: "expires": "3600" is not a time`,
		"key,value\n" + strings.Repeat(",", maxCells):  `line 2: it has more than 65536 cells`,
		"a,1\nb,2\n":                      `line 1: found "a,1", and no header`,
		"PK\x03\x04\x00":                  `line 1: this is not UTF-8 text`,
		"key,value,Value\n":               `line 1: in the header, "value" appears twice`,
		"key,value\na,\"1\n2\"\nb,1,5\n":  `line 4: it has 3 cells, but the header has 2`,
		"key,value\n\nTotal: 0\n":         `line 3: it ends before the "value" column`,
		"key,value\n,1\n":                 `line 2: the key is empty`,
		"key,value\na,1\nkey,value\n":     `line 3: it repeats the header`,
		"key,value\na,caf\xe9\n":          `line 2: "value": it is not UTF-8`,
		"key,value\na,\"1\nb,2\n":         `line 2: a cell starts with a quote`,
		"key,value\na,\"x\" y\nb,\"2\"\n": `line 2: a cell starts with a quote`,
		"key,value,note\na,1,5,\n":        `line 2: it has 4 cells, but the header has 3`,

		"key,value\n" + strings.Repeat("k", db.MaxKeySize+1) + ",1": `line 2: the key has 65537 bytes`,
	} {
		_, err := readAll(NewReader(strings.NewReader(input), ReadOptions{}))
		if !errors.Is(err, db.ErrInvalid) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", input, err, want)
		}
	}
}

type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestEndlessRowsAreRefusedAtTheLimit(t *testing.T) {
	for start, filler := range map[string]endless{`{"key":"`: "xxxxxxxx", "key,value\na,\"": "xxxxxxx\n"} {
		r := NewReader(io.MultiReader(strings.NewReader(start), filler), ReadOptions{})
		r.lines.limit = 200_000
		if _, err := r.Read(); !errors.Is(err, db.ErrInvalid) {
			t.Errorf("%q without end: %v", start, err)
		}
	}
}

func TestValuesAreReadUpToTheLimit(t *testing.T) {
	value := bytes.Repeat([]byte("v"), db.MaxValueSize)
	r := NewReader(io.MultiReader(strings.NewReader(`{"key":"a","value":"`), bytes.NewReader(value),
		strings.NewReader(`"}`+"\n"+`{"key":"b","value":"v`), bytes.NewReader(value), strings.NewReader(`"}`)), ReadOptions{})
	if row, err := r.Read(); err != nil || !bytes.Equal(row.Value, value) {
		t.Fatalf("the largest value: %d bytes, %v", len(row.Value), err)
	}
	if _, err := r.Read(); err == nil || !strings.HasPrefix(err.Error(), "line 2: the value has 67108865 bytes") {
		t.Fatalf("one byte more: %v", err)
	}
}

func TestARowCutShortByAFailureIsNotReturned(t *testing.T) {
	broken := errors.New("broken")
	for _, start := range []string{"key,value\na,1\nb,2", "key,value\na,1\nb,\"2\n", `{"key":"a","value":"1"}` + "\n" + `{"key":"b"`} {
		got, err := readAll(NewReader(io.MultiReader(strings.NewReader(start), iotest.ErrReader(broken)), ReadOptions{}))
		if !errors.Is(err, broken) || !slices.Equal(got, []string{"a=1"}) {
			t.Errorf("%q: got %q, %v", start, got, err)
		}
	}
}

func FuzzAnyInputGivesRowsOrNamesALine(f *testing.F) {
	f.Add("key,value\na,\"1\"\n")
	f.Add("sep=\"\nkey, value\n \"a\", b\r\r\n")
	f.Add(`{"key":"a","value_base64":"AA==","expires":"12031-05-17T09:30:00Z"}`)
	f.Fuzz(func(t *testing.T, input string) {
		_, err := readAll(NewReader(strings.NewReader(input), ReadOptions{}))
		if bad, ok := errors.AsType[*LineError](err); err != nil && (!ok || bad.Line < 1) {
			t.Fatal(err)
		}
	})
}
