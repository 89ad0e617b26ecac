from kubefit_cli.main import app

app(prog_name="kubefit")
