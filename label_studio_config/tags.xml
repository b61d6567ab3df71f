<View>
  <Image name="image" value="$image" maxHeight="55vh" zoom="true"/>
  <Choices name="label" toName="image" choice="multiple" showInline="true" required="true" requiredMessage="Tick all that apply, or None of these.">
    <Choice value="person" hotkey="1"/>
    <Choice value="dog" hotkey="2"/>
    <Choice value="bicycle" hotkey="3"/>
    <Choice value="None of these" hotkey="n"/>
  </Choices>
</View>
