package cluster

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/slatekv/slatekv/db"
)

// advertised returns the address at which other nodes reach a listener.
func advertised(listening net.Addr, given string, interfaces func() ([]net.Addr, error)) (string, error) {
	host, port, err := net.SplitHostPort(listening.String())
	if err != nil {
		return "", fmt.Errorf("%w options: the Listener's address has no host and port: %w", db.ErrInvalid, err)
	}
	if givenHost, givenPort, err := net.SplitHostPort(given); err == nil {
		host, port = givenHost, givenPort
	} else if given != "" {
		host = strings.Trim(given, "[]")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || strings.ContainsAny(host, "/ @") || strings.Contains(host, ":") && net.ParseIP(host) == nil {
		return "", fmt.Errorf("%w options: Advertise must be a host, or a host and a port, such as 10.0.0.7:7070", db.ErrInvalid)
	}
	if host != "" && !net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort(host, port), nil
	}
	addresses, err := interfaces()
	if err != nil {
		return "", fmt.Errorf("%w options: set Advertise, since the machine's addresses cannot be listed: %w", db.ErrInvalid, err)
	}
	return net.JoinHostPort(outward(addresses).String(), port), nil
}

// outward returns the first address that other machines could use, with IPv4 before IPv6.
func outward(addresses []net.Addr) net.IP {
	best := net.IPv4(127, 0, 0, 1)
	for _, each := range addresses {
		subnet, ok := each.(*net.IPNet)
		switch {
		case !ok || !subnet.IP.IsGlobalUnicast():
		case subnet.IP.To4() != nil:
			return subnet.IP
		case best.IsLoopback():
			best = subnet.IP
		}
	}
	return best
}
