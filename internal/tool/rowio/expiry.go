package rowio

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longAgo stands for any expiry up to 1970, since an earlier one can mean "never".
var longAgo = time.UnixMilli(1)

// maxExpiry is more text than any time needs.
const maxExpiry = 64

var (
	// zoned covers RFC 3339, and the offsets that PostgreSQL and strftime write.
	// time.Parse takes a fraction after the seconds unasked.
	zoned = []string{
		time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07:00:00",
		"2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05 UTC", "2006-01-02T15:04Z07:00",
	}
	// zoneless is what SQLite writes, and PostgreSQL for a timestamp without time zone.
	zoneless = []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

	// Between the years 2001 and 2286 the number of digits tells the unit of a Unix time.
	// A shorter number is more likely a lifetime, or a day of some calendar.
	unixSeconds = regexp.MustCompile(`^[1-9]\d{9}(\.\d+)?$`)
	unixMillis  = regexp.MustCompile(`^[1-9]\d{12}$`)
)

func appendTime(dst []byte, t time.Time) []byte {
	return t.UTC().AppendFormat(dst, time.RFC3339Nano)
}

// parseExpiry reads a time. Empty text is the zero time, which never comes.
func parseExpiry(cell []byte, zone *time.Location) (time.Time, error) {
	cell = bytes.TrimSpace(cell)
	text := string(cell[:min(len(cell), maxExpiry)])
	switch {
	case text == "" || text == "infinity":
		return time.Time{}, nil
	case text == "-infinity":
		return longAgo, nil
	case unixSeconds.MatchString(text):
		// As one duration they would overflow in the year 2262.
		seconds, _ := strconv.ParseInt(text[:10], 10, 64) // they are ten digits
		fraction, err := time.ParseDuration("0" + text[10:] + "s")
		return time.Unix(seconds, 0).Add(fraction).UTC(), err
	case unixMillis.MatchString(text):
		millis, err := strconv.ParseInt(text, 10, 64)
		return time.UnixMilli(millis).UTC(), err
	}
	if t, ok := parseStamp(text, zoned, time.UTC); ok {
		return t, nil
	}
	t, ok := parseStamp(text, zoneless, cmp.Or(zone, time.UTC))
	if !ok {
		return time.Time{}, fmt.Errorf("%.40q is not a time with a zone; write it like 2031-05-17T09:30:00Z", text)
	} else if zone == nil {
		return time.Time{}, fmt.Errorf("%q has no time zone; name one, as in --time-zone UTC, which is SQLite's", text)
	}
	return t, nil
}

func parseStamp(text string, layouts []string, zone *time.Location) (time.Time, bool) {
	stamp, ahead := strings.ToUpper(text), 0
	if date, clock, ok := strings.Cut(stamp, " "); ok && !strings.Contains(date, "T") {
		stamp = date + "T" + clock
	}
	// time.Parse stops at the year 9999, but the calendar repeats every 400 years.
	if digits, rest, _ := strings.Cut(stamp, "-"); len(digits) > 4 && len(digits) < 9 {
		if year, err := strconv.Atoi(digits); err == nil {
			near := 2000 + year%400
			stamp, ahead = strconv.Itoa(near)+"-"+rest, year-near
		}
	}
	for _, layout := range layouts {
		t, err := time.ParseInLocation(layout, stamp, zone)
		if err != nil {
			continue
		}
		t = t.UTC().AddDate(ahead, 0, 0)
		if t.Before(longAgo) {
			return longAgo, true
		}
		return t, true
	}
	return time.Time{}, false
}
