package report

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/go-analyze/charts/chartdraw"

	"github.com/slatekv/slatekv/internal/bench/result"
)

const chartWidth, chartHeight = 420, 150

// A chart shows figures against the seconds of a run.
type chart struct {
	Title  string
	Unit   string
	Lines  []line
	Warmup float64 // the seconds to shade
	log    bool    // the vertical scale is logarithmic
}

type line struct {
	Name   string
	points []point
}

type point struct{ x, y float64 }

// gauge charts one figure.
func gauge(r *result.Run, title, unit string, of func(result.Second) float64) chart {
	c := chart{Title: title, Unit: unit, Lines: []line{{}}, Warmup: warmupEnd(r)}
	for _, s := range r.Series.All() {
		c.Lines[0].points = append(c.Lines[0].points, point{s.At, of(s)})
	}
	return c
}

// percentiles charts latency. A second in which nothing was timed has no point.
func percentiles(r *result.Run, title string, tick func(result.Second) result.Tick) chart {
	c := chart{Title: title, Unit: "latency", log: true, Lines: []line{{Name: "p50"}, {Name: "p99"}, {Name: "p99.9"}}, Warmup: warmupEnd(r)}
	for _, s := range r.Series.All() {
		if t := tick(s); t.P99Ms > 0 {
			for i, y := range []float64{t.P50Ms, t.P99Ms, t.P999Ms} {
				c.Lines[i].points = append(c.Lines[i].points, point{s.At, y})
			}
		}
	}
	return c
}

func warmupEnd(r *result.Run) float64 {
	if w := r.Series.Warmup; len(w) > 0 {
		return w[len(w)-1].At
	}
	return 0
}

// SVG draws the chart. It holds only numbers, so no text of a result needs escaping,
// and it takes its colours from the page's style sheet.
func (c chart) SVG() (template.HTML, error) {
	var series []chartdraw.Series
	end, bottom, top := 0.0, math.Inf(1), math.Inf(-1)
	for i, l := range c.Lines {
		s := chartdraw.ContinuousSeries{YAxis: chartdraw.YAxisSecondary, Style: class(fmt.Sprint("line", i))}
		if len(l.points) < 10 {
			s.Style.DotWidth = 2
		}
		for _, p := range thin(l.points) {
			p = point{bounded(p.x), bounded(p.y)}
			if c.log {
				p.y = math.Log10(max(p.y, 1e-6))
			}
			s.XValues, s.YValues = append(s.XValues, p.x), append(s.YValues, p.y)
			end, bottom, top = max(end, p.x), min(bottom, p.y), max(top, p.y)
		}
		series = append(series, s)
	}
	ticks := linearTicks(top)
	if c.log && bottom <= top {
		ticks = decadeTicks(bottom, top)
	}
	drawing := chartdraw.Chart{
		Width: chartWidth, Height: chartHeight, Series: series,
		Background: class("blank"), Canvas: class("blank"),
		XAxis: chartdraw.XAxis{
			Style: class("axis"), Ticks: secondTicks(end),
			GridMajorStyle: chartdraw.Hidden(), GridMinorStyle: chartdraw.Hidden(),
		},
		// The secondary axis is the one on the left.
		YAxis:          chartdraw.YAxis{Style: chartdraw.Hidden(), Range: &chartdraw.ContinuousRange{Max: 1}},
		YAxisSecondary: chartdraw.YAxis{Style: class("axis"), Ticks: ticks, GridMajorStyle: class("grid"), GridMinorStyle: class("grid")},
		Elements: []chartdraw.Renderable{func(r chartdraw.Renderer, plot chartdraw.Box, _ chartdraw.Style) {
			plot.Right = plot.Left + int(float64(plot.Width())*min(c.Warmup/max(end, 1), 1))
			chartdraw.Draw.Box(r, plot, class("warmup"))
		}},
	}
	var svg strings.Builder
	if err := drawing.Render(chartdraw.SVG, &svg); err != nil {
		return "", fmt.Errorf("draw the chart %q: %w", c.Title, err)
	}
	return template.HTML(svg.String()), nil
}

// bounded keeps the figures of a damaged file within what an axis can span.
func bounded(v float64) float64 {
	if v > 0 {
		return min(v, 1e18)
	}
	return 0
}

func class(name string) chartdraw.Style {
	return chartdraw.Style{ClassName: name, StrokeWidth: 1, StrokeColor: chartdraw.ColorBlack, FontStyle: chartdraw.FontStyle{FontSize: 8.5}}
}

// thin keeps about one point for each pixel. It keeps every stretch's lowest and
// highest, so that a stall of one second still shows in a run of an hour.
func thin(points []point) []point {
	if len(points) <= chartWidth {
		return points
	}
	var kept []point
	byHeight := func(a, b point) int { return cmp.Compare(a.y, b.y) }
	for stretch := range slices.Chunk(points, 2*len(points)/chartWidth+1) {
		first, second := slices.MinFunc(stretch, byHeight), slices.MaxFunc(stretch, byHeight)
		if second.x < first.x {
			first, second = second, first
		}
		kept = append(kept, first, second)
	}
	return kept
}

// secondTicks ends the axis at end, with no label there unless that is a round number.
func secondTicks(end float64) []chartdraw.Tick {
	end = max(end, 1)
	step := max(roundStep(end/6), 1)
	var ticks []chartdraw.Tick
	for i := range int(end/step + 1.01) {
		ticks = append(ticks, chartdraw.Tick{Value: min(float64(i)*step, end), Label: number(float64(i)*step) + " s"})
	}
	return append(ticks, chartdraw.Tick{Value: end})
}

// linearTicks runs from zero to the first round number at or above top.
func linearTicks(top float64) []chartdraw.Tick {
	if top < 1e-9 {
		top = 1
	}
	step := roundStep(top / 4)
	var ticks []chartdraw.Tick
	for i := range int(math.Ceil(top/step)) + 1 {
		v := float64(i) * step
		ticks = append(ticks, chartdraw.Tick{Value: v, Label: tickLabel(v)})
	}
	return ticks
}

// decadeTicks spans two logarithms with powers of ten.
func decadeTicks(bottom, top float64) []chartdraw.Tick {
	var ticks []chartdraw.Tick
	for power := math.Floor(bottom); power <= top+1; power++ {
		ticks = append(ticks, chartdraw.Tick{Value: power, Label: latencyLabel(power)})
	}
	return ticks
}

// latencyLabel names ten to the power of milliseconds.
func latencyLabel(power float64) string {
	return strings.Replace(humanize.SIWithDigits(1.000001*math.Pow(10, power-3), 0, "s"), " ", "", 1)
}

func tickLabel(v float64) string {
	if v >= 1000 {
		return strings.ReplaceAll(humanize.SI(v, ""), " ", "")
	}
	return humanize.Ftoa(v)
}

// roundStep returns the least of ..., 0.5, 1, 2, 5, 10, ... that is not below x.
func roundStep(x float64) float64 {
	decade := math.Pow(10, math.Floor(math.Log10(x)))
	for _, m := range []float64{1, 2, 5} {
		if x <= m*decade {
			return m * decade
		}
	}
	return 10 * decade
}
