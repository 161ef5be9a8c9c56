package rowio

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// longAgo stands for any expiry up to 1970, since an earlier one can mean "never".
var longAgo = time.UnixMilli(1)

func appendTime(dst []byte, t time.Time) []byte {
	return t.UTC().AppendFormat(dst, time.RFC3339Nano)
}

// parseExpiry reads what appendTime writes. Empty text is the zero time.
func parseExpiry(text string) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	// time.Parse stops at the year 9999, but the calendar repeats every 400 years.
	stamp, ahead := strings.Replace(text, " ", "T", 1), 0
	if digits, rest, _ := strings.Cut(stamp, "-"); len(digits) > 4 && len(digits) < 9 {
		if year, err := strconv.Atoi(digits); err == nil {
			near := 2000 + year%400
			stamp, ahead = strconv.Itoa(near)+"-"+rest, year-near
		}
	}
	t, err := time.Parse(time.RFC3339, stamp)
	if err != nil {
		t, err = time.Parse("2006-01-02T15:04:05Z0700", stamp)
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("%.40q is not a time with a zone; write it like 2031-05-17T09:30:00Z", text)
	}
	if t = t.UTC().AddDate(ahead, 0, 0); t.Before(longAgo) {
		return longAgo, nil
	}
	return t, nil
}
