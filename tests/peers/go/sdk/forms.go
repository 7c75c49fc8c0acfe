package main

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/polarismesh/polaris-go/pkg/model"
)

// instance has the agent's JSON form, so that both write answers of one size.
type instance struct {
	ID       string            `json:"id"`
	Host     string            `json:"host"`
	Port     uint32            `json:"port"`
	Address  string            `json:"address"`
	Protocol string            `json:"protocol"`
	Version  string            `json:"version"`
	Weight   int               `json:"weight"`
	Priority uint32            `json:"priority"`
	Healthy  bool              `json:"healthy"`
	Isolated bool              `json:"isolated"`
	Metadata map[string]string `json:"metadata"`
	Location location          `json:"location"`
}

type location struct {
	Region string `json:"region"`
	Zone   string `json:"zone"`
	Campus string `json:"campus"`
}

type picked struct {
	Instance instance `json:"instance"`
	Revision string   `json:"revision"`
}

type listed struct {
	Instances []instance `json:"instances"`
	Revision  string     `json:"revision"`
}

type granted struct {
	Allowed bool  `json:"allowed"`
	WaitMs  int64 `json:"wait_ms"`
}

func instanceOf(i model.Instance) instance {
	return instance{
		ID:       i.GetId(),
		Host:     i.GetHost(),
		Port:     i.GetPort(),
		Address:  net.JoinHostPort(i.GetHost(), strconv.Itoa(int(i.GetPort()))),
		Protocol: i.GetProtocol(),
		Version:  i.GetVersion(),
		Weight:   i.GetWeight(),
		Priority: i.GetPriority(),
		Healthy:  i.IsHealthy(),
		Isolated: i.IsIsolated(),
		Metadata: i.GetMetadata(),
		Location: location{i.GetRegion(), i.GetZone(), i.GetCampus()},
	}
}

func listOf(response *model.InstancesResponse) listed {
	list := listed{make([]instance, 0, len(response.Instances)), response.Revision}
	for _, i := range response.Instances {
		list.Instances = append(list.Instances, instanceOf(i))
	}
	return list
}

func serviceOf(query url.Values) (namespace, name string) {
	namespace, name, _ = strings.Cut(query.Get("service"), "/")
	return namespace, name
}

func argumentsOf(query url.Values) (arguments []model.Argument) {
	for name, values := range query {
		if key, ok := strings.CutPrefix(name, "header."); ok {
			arguments = append(arguments, model.BuildHeaderArgument(key, values[0]))
		} else if key, ok := strings.CutPrefix(name, "label."); ok {
			arguments = append(arguments, model.BuildCustomArgument(key, values[0]))
		}
	}
	return arguments
}

// callerOf describes the caller once, so that the SDK need not convert arguments at each call.
func callerOf(query url.Values) *model.ServiceInfo {
	arguments := argumentsOf(query)
	if len(arguments) == 0 {
		return nil
	}
	caller := &model.ServiceInfo{Metadata: map[string]string{}}
	for _, argument := range arguments {
		argument.ToLabels(caller.Metadata)
	}
	return caller
}
