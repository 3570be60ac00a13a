package main

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The plot's edges, in a picture of 720 by 400.
const left, right, top, bottom = 70.0, 590.0, 50.0, 345.0

var strokes = map[string]string{
	"floor":   `stroke="#555" stroke-dasharray="6 4"`,
	"adopted": `stroke="#0072b2"`,
	"proxied": `stroke="#009e73"`,
	"script":  `stroke="#d55e00"`,
}

// chart draws time against the number of services, both on logarithmic axes.
func (r *report) chart() string {
	fewest, most := float64(r.heats[0].size), float64(r.heats[len(r.heats)-1].size)
	least, longest := time.Millisecond, time.Second
	for _, e := range r.heats[len(r.heats)-1].parts() {
		for longest < e.moves.median(shown) {
			longest *= 10
		}
	}
	x := func(size int) float64 { return scale(float64(size), fewest, most, left, right) }
	y := func(d time.Duration) float64 { return scale(float64(d), float64(least), float64(longest), bottom, top) }

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" font-family="sans-serif" font-size="13" fill="#222">`)
	draw(`<rect width="720" height="400" fill="#fff"/>`)
	draw(`<text x="%g" y="28" font-size="15">From the kernel's event until the catalog shows every service</text>`, left)
	draw(`<text x="%g" y="388" text-anchor="middle">services</text>`, (left+right)/2)
	for d := least; d <= longest; d *= 10 {
		draw(`<path d="M%g %.1fH%g" stroke="#ddd"/><text x="%g" y="%.1f" text-anchor="end">%s</text>`, left, y(d), right, left-8, y(d)+4, d)
	}
	for _, h := range r.heats {
		draw(`<path d="M%.1f %gV%g" stroke="#ddd"/><text x="%.1f" y="%g" text-anchor="middle">%d</text>`, x(h.size), top, bottom, x(h.size), bottom+20, h.size)
	}
	for i, e := range r.heats[0].parts() {
		var points []string
		for _, h := range r.heats {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(h.size), y(h.parts()[i].moves.median(shown))))
		}
		draw(`<polyline points="%s" fill="none" stroke-width="2" %s/>`, strings.Join(points, " "), strokes[e.name])
		line := top + 10 + 22*float64(i)
		draw(`<path d="M%g %gh28" stroke-width="2" %s/><text x="%g" y="%g">%s</text>`, right+20, line, strokes[e.name], right+56, line+4, e.name)
	}
	draw(`</svg>`)
	return svg.String()
}

// scale places a value between two coordinates, logarithmically.
func scale(value, low, high, from, to float64) float64 {
	return from + (to-from)*math.Log(value/low)/math.Log(high/low)
}
