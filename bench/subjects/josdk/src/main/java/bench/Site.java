package bench;

import com.fasterxml.jackson.annotation.JsonInclude;
import io.fabric8.kubernetes.api.model.Namespaced;
import io.fabric8.kubernetes.client.CustomResource;
import io.fabric8.kubernetes.model.annotation.Group;
import io.fabric8.kubernetes.model.annotation.Version;

/** Asks for a ConfigMap, a Deployment and a headless Service. */
@Group("bench.example.com")
@Version("v1")
public class Site extends CustomResource<Site.Spec, Site.Status> implements Namespaced {
  public record Spec(String html, int replicas) {}

  @JsonInclude(JsonInclude.Include.NON_NULL)
  public record Status(Long observedGeneration, Integer readyReplicas) {}
}
