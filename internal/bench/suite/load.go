package suite

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/objstore"
)

// A kept data set lies below a prefix that is named for its shape. Each load goes to a
// random name there, and a pointer is created only once it is complete, so runs that
// race or die cannot spoil one another's data.
const (
	pointerName   = "DATASET"
	pointerPrefix = "slatebench data set "
)

var pointerForm = regexp.MustCompile(`^` + pointerPrefix + `([a-z2-7]{16})$`)

// dataSet returns the URL of the loaded rows, and loads them the first time.
func (s *Suite) dataSet(ctx context.Context) (_ string, err error) {
	if s.data != "" {
		return s.data, nil
	}
	place := s.area.below("data")
	if s.config.Keep {
		place, err = s.keptDataSet(ctx)
	} else {
		err = s.load(ctx, place)
	}
	if err == nil {
		s.data, err = place.url()
	}
	return s.data, err
}

func (s *Suite) keptDataSet(ctx context.Context) (area, error) {
	home := area{s.area.store, "slatebench-" + s.config.Shape.Name() + "/"}
	pointer := home.prefix + pointerName
	find := func() (area, error) {
		object, err := home.store.Get(ctx, pointer, "")
		if err != nil {
			return area{}, err
		}
		match := pointerForm.FindSubmatch(object.Data)
		if match == nil {
			return area{}, fmt.Errorf("--keep: slatebench did not write %s; use another --store", pointer)
		}
		return home.below(string(match[1])), nil
	}
	if place, err := find(); err == nil {
		s.progress.say("using the %s kept in %s", s.describeData(), home.prefix)
		return place, nil
	} else if !errors.Is(err, objstore.ErrNotExist) {
		return area{}, err
	}

	name := randomName()
	mine := home.below(name)
	if err := s.load(ctx, mine); err != nil {
		return area{}, errors.Join(err, mine.erase(ctx))
	}
	ctx = context.WithoutCancel(ctx) // a finished load is worth keeping
	if _, err := home.store.Put(ctx, pointer, []byte(pointerPrefix+name), objstore.Condition{Absent: true}); err != nil && !errors.Is(err, objstore.ErrCondition) {
		return area{}, mine.leftBehind(err)
	}
	place, err := find()
	if err == nil && place != mine {
		err = mine.erase(ctx)
	}
	s.progress.say("keeping the data set in %s; delete that prefix when you are done", home.prefix)
	return place, err
}

func (s *Suite) describeData() string {
	return fmt.Sprintf("%s rows (%s)", humanize.Comma(s.config.Shape.Records), humanize.Bytes(uint64(s.config.Shape.Bytes())))
}

func (s *Suite) load(ctx context.Context, place area) error {
	url, err := place.url()
	if err != nil {
		return err
	}
	s.progress.say("loading %s into %s", s.describeData(), url)
	began, options := time.Now(), withoutDisk(withoutWAL(s.config.engine()))
	d, err := db.Open(ctx, url, &options)
	if err != nil {
		return err
	}
	records := s.config.Shape.Records
	err = workload.Load(ctx, d, s.config.Shape, func(rows int64) { s.progress.update("loading: %d%%", 100*rows/records) })
	if err = errors.Join(err, d.Close(ctx)); err != nil {
		return fmt.Errorf("load the data set: %w", err)
	}
	s.loadTime = time.Since(began)
	s.progress.say("loaded in %.1fs, %s rows a second", s.loadTime.Seconds(), humanize.Comma(int64(float64(records)/s.loadTime.Seconds())))
	return nil
}
